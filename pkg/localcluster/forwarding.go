//go:build linux

package localcluster

import (
	"context"
	"slices"

	"github.com/tholepin/thole/pkg/localcluster/internal/hostnet"
	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
	"github.com/tholepin/thole/pkg/localcluster/internal/sandbox"
)

// enableForwarding turns the host's forwarding on, for NAT.
func enableForwarding(ctx context.Context, store inventory.Store) error {
	unlock, err := store.Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	return hostnet.EnableForwarding(func(before []hostnet.Sysctl) error {
		return store.SaveForwarding(inventory.Forwarding{Boot: sandbox.BootID(), Sysctls: before})
	})
}

// releaseForwarding restores the host's forwarding settings if no other cluster needs
// forwarding. The caller holds the store's lock.
func releaseForwarding(store inventory.Store, leaving *inventory.Cluster) error {
	if leaving.Network.Offline {
		return nil
	}
	all, err := store.List()
	if err != nil {
		return err
	}
	if slices.ContainsFunc(all, func(c *inventory.Cluster) bool { return c.Name != leaving.Name && !c.Network.Offline }) {
		return nil
	}
	saved, err := store.LoadForwarding()
	if err != nil {
		return err
	}
	if saved.Boot == sandbox.BootID() {
		if err := hostnet.Restore(saved.Sysctls); err != nil {
			return err
		}
	}
	return store.ForgetForwarding()
}
