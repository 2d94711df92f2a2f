package lifecycle

import (
	"context"
	"errors"

	"github.com/tholepin/thole/internal/host/command"
	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/host/nft"
)

// Host is the effects of an action that need root.
type Host interface {
	// DropProxyRules deletes kube-proxy's nftables tables, as a reboot of the host would. A new
	// kube-proxy trusts the chains that it finds, even one that the previous kube-proxy had emptied
	// in order to delete it.
	DropProxyRules() error
	// UndoChanges undoes every change that Thole has made to the host.
	UndoChanges() error
	// Reboot reboots the host itself.
	Reboot(context.Context) error
}

// LocalHost returns the host that the agent runs on.
func LocalHost(changes *ledger.Ledger) Host { return localHost{changes} }

type localHost struct{ changes *ledger.Ledger }

func (h localHost) DropProxyRules() error {
	var errs []error
	for _, record := range h.changes.Records() {
		if record.Kind == ledger.ForeignTable {
			errs = append(errs, nft.Foreign(record.Name).Remove())
		}
	}
	return errors.Join(errs...)
}

func (h localHost) UndoChanges() error { return h.changes.UndoAll() }

func (localHost) Reboot(ctx context.Context) error {
	_, err := command.RunContext(ctx, "reboot")
	return err
}
