// Package hostsetup gives the host what Kubernetes and the config ask for: kernel modules, kernel
// parameters, files and folders, and the paths at which add-ons look for containerd and CNI plugins.
//
// Every change goes through the ledger, Thole's record of what it has changed on the host, and is
// undone when the config no longer asks for it.
package hostsetup

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const (
	owner         = "host-setup"
	reservedPorts = "/proc/sys/net/ipv4/ip_local_reserved_ports"
	// apiPorts, those of the Talos API and of trustd (its certificate signing service), lie in the
	// ephemeral range. They are reserved so that no outgoing connection takes them.
	apiPorts = "50000-50001"
	// recheckPeriod is the poll for what other software changes.
	recheckPeriod = 10 * time.Second
)

// Controller prepares the host, and keeps its sysctls set.
func Controller(hostLedger *ledger.Ledger) reconcile.Controller {
	// prepared is the node for which every change has been made, if any.
	var prepared *render.Node
	watched := newSysctls("/proc/sys/")
	return reconcile.Controller{
		Name:    owner,
		Inputs:  resources.NodeAnd(),
		Outputs: []resources.Ref{resources.HostPrepared, resources.Diagnostics, resources.Notices},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			node := resources.Node(p)
			if node == nil {
				prepared, watched = nil, newSysctls(watched.root)
				p.Unfinished(hostLedger.Converge(owner))
				return nil
			}
			p.After(recheckPeriod)
			setup, findings := node.HostSetup()
			p.Unfinished(findings.Err())
			wanted := changes(*node, setup, readSetting(reservedPorts))

			// A pass that only the timer has caused leaves files and modules alone.
			var err, recordErr error
			if reflect.DeepEqual(node, prepared) {
				err = watched.restore(hostLedger, wanted, time.Now())
			} else {
				recordErr = recordProgramChanges(hostLedger, *node)
				err = hostLedger.Converge(owner, wanted...)
				watched.remember(wanted)
			}
			if prepared = node; err != nil || recordErr != nil {
				prepared = nil
				p.Unfinished(errors.Join(recordErr, err))
			}
			if err != nil {
				resources.Diagnose(p, "host-setup", "a change to the host could not be made", err)
			}
			for name, notice := range watched.notices {
				resources.Notices.ID(name).Put(p, notice)
			}
			// One failed change does not block the node. The others have been made, and the kubelet
			// reports it if it needs the missing one.
			resources.HostPrepared.Put(p, resources.Milestone{})
			return nil
		},
	}
}

// changes returns the changes to make to the host. Modules come first, because loading one creates
// its sysctls.
func changes(node render.Node, setup render.HostSetup, reserved string) []ledger.Change {
	var all []ledger.Change
	if !node.Host.SharedKernel {
		all = append(all, ledger.Change{Kind: ledger.Module, Name: "br_netfilter"})
	}
	for _, module := range setup.Modules {
		all = append(all, ledger.Change{Kind: ledger.Module, Name: module.Name, Content: []byte(strings.Join(module.Parameters, "\n"))})
	}

	settings := maps.Clone(setup.Settings)
	if settings[ipv6Conf+"all/forwarding"] == "1" {
		all = append(all, keepAdvertisements(ipv6Conf, uplinks(), settings)...)
	}
	if _, given := settings[reservedPorts]; !given {
		if !strings.Contains(reserved, apiPorts) {
			reserved = strings.TrimPrefix(reserved+","+apiPorts, ",")
		}
		settings[reservedPorts] = reserved
	}
	for _, path := range slices.Sorted(maps.Keys(settings)) {
		all = append(all, ledger.Change{Kind: ledger.Setting, Name: path, Content: []byte(settings[path])})
	}
	for _, path := range slices.Sorted(maps.Keys(setup.Minimums)) {
		all = append(all, ledger.AtLeast(path, setup.Minimums[path]))
	}

	all = append(all, ledger.Change{Kind: ledger.Dir, Name: paths.CNIConfig}, ledger.Change{Kind: ledger.Dir, Name: paths.KubeletData})
	if node.ControlPlane != nil {
		all = append(all, ledger.Change{Kind: ledger.Dir, Name: filepath.Dir(paths.AuditLogs)})
	}
	for _, file := range setup.Files {
		all = append(all, ledger.Change{Kind: ledger.File, Name: file.Path, Content: []byte(file.Content), Mode: file.Mode, Append: file.Append})
	}
	return all
}
