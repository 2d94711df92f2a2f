package checkup

import (
	"context"
	"fmt"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/resources"
)

const ledgerRemedy = "The node restores it from its mirror. If that was missing too, a reset or uninstall leaves the earlier changes to the host in place."

// lossRemedies has the advice for each state file that the node cannot always rebuild.
var lossRemedies = map[string]string{
	"config.yaml":      "If 'talosctl get machineconfig' does not show this node's config, apply it again.",
	"staged.json":      "The config that was staged for the next boot is lost; stage it again.",
	"kept-ledger.json": ledgerRemedy, "kept-ledger-firewall.json": ledgerRemedy, "kept-ledger-installation.json": ledgerRemedy,
}

// DamagedState publishes a Diagnostic for each state file that the store has found damaged and
// renamed.
func DamagedState(disk *store.Store) reconcile.Controller {
	var logged []string
	return reconcile.Controller{
		Name:    "damaged-state",
		Outputs: []resources.Ref{resources.Diagnostics},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			disk.OnDamage(p.Wake)
			names, err := disk.Damaged()
			for _, name := range names {
				diagnostic := describeDamage(name, disk.Path(name))
				resources.Diagnostics.ID(name+resources.DamagedStateSuffix).Put(p, diagnostic)
				if !slices.Contains(logged, name) {
					p.Log.Warn(diagnostic.Message)
				}
				p.After(recheckPeriod)
			}
			logged = names
			return err
		},
	}
}

func describeDamage(name, path string) runtime.DiagnosticSpec {
	remedy, lost := lossRemedies[name]
	if !lost {
		remedy = "The node rebuilds this file by itself; 'talosctl get waits' says if it cannot."
	}
	return runtime.DiagnosticSpec{
		Message: fmt.Sprintf("the state file %s was damaged, and has been set aside", path),
		Details: []string{remedy, fmt.Sprintf("Check the host's disk, then delete %s%s to clear this notice.", path, store.DamagedSuffix)},
	}
}
