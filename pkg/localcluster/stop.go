//go:build linux

package localcluster

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/pkg/localcluster/internal/hostnet"
	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
)

// StopOptions say what [Cluster.Stop] stops, and how.
type StopOptions struct {
	// Nodes are the addresses of the nodes to stop; if empty, all.
	Nodes []netip.Addr
	// Kill is a power cut. Otherwise processes get SIGTERM and ten seconds.
	Kill bool
}

// Stop ends every process of the nodes, and keeps their disks and addresses.
func (c *Cluster) Stop(ctx context.Context, opts StopOptions) error {
	err := c.withLock(ctx, func(rec *inventory.Cluster) error { return c.stop(ctx, rec, opts) })
	if err != nil {
		return fmt.Errorf("stop cluster %q: %w", c.Name(), err)
	}
	return nil
}

func (c *Cluster) stop(ctx context.Context, rec *inventory.Cluster, opts StopOptions) error {
	nodes, err := pick(rec, opts.Nodes...)
	if err != nil {
		return err
	}
	if err := powerOffAll(ctx, nodes, opts.Kill); err != nil {
		return err
	}
	for _, node := range nodes {
		node.ForgetBoot()
	}
	if !slices.ContainsFunc(rec.Nodes, func(node inventory.Node) bool { return node.Init.Running() }) {
		err = stopServer(ctx, rec)
	}
	return errors.Join(err, c.store.Save(rec))
}

// Destroy removes the cluster, its disks and all that it did to the host. It
// carries on past errors; after one the record stays, so that it can be run again.
func (c *Cluster) Destroy(ctx context.Context) error {
	if err := c.withLock(ctx, func(rec *inventory.Cluster) error { return c.destroy(ctx, rec) }); err != nil {
		return fmt.Errorf("destroy cluster %q: %w", c.Name(), err)
	}
	return nil
}

func (c *Cluster) destroy(ctx context.Context, rec *inventory.Cluster) error {
	nodes, _ := pick(rec)
	if err := errors.Join(powerOffAll(ctx, nodes, true), stopServer(ctx, rec)); err != nil {
		// A node that may still run keeps its disk.
		return errors.Join(err, rec.Network.Down(ctx))
	}
	if err := errors.Join(rec.Network.Down(ctx), c.store.RemoveFiles(rec.Name)); err != nil {
		return err
	}

	// Taking the lock deletes what a save or an import that was killed has left.
	for _, inner := range []inventory.Store{c.store.Saves(), c.store.Images()} {
		if files.Exists(inner.Dir(inventory.Unfinished)) {
			if err := lockInner(ctx, inner, func(inventory.Store) error { return nil }); err != nil {
				return err
			}
		}
	}

	// Restore forwarding and remove the record under one lock. Otherwise two concurrent
	// destroys could each see the other's record, and neither would restore it.
	unlock, err := c.store.Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if err := releaseForwarding(c.store, rec); err != nil {
		return fmt.Errorf("restore IP forwarding: %w", err)
	}
	return c.store.Forget(rec.Name)
}

func powerOffAll(ctx context.Context, nodes []*inventory.Node, kill bool) error {
	errs := make([]error, len(nodes))
	var group sync.WaitGroup
	for i, node := range nodes {
		group.Go(func() {
			if err := powerOff(ctx, *node, kill); err != nil {
				errs[i] = fmt.Errorf("%s: %w", node.Name, err)
			}
		})
	}
	group.Wait()
	return errors.Join(errs...)
}

// powerOff undoes a boot, however far that got.
func powerOff(ctx context.Context, node inventory.Node, kill bool) error {
	var unplugErr error
	if kill {
		// In a power cut, peers do not see connections close.
		unplugErr = hostnet.RemoveLink(node.Link)
	}
	if err := node.Init.Stop(ctx, kill, node.Cgroups.Thaw); err != nil {
		return errors.Join(unplugErr, err)
	}
	return errors.Join(hostnet.RemoveLink(node.Link), node.Cgroups.Remove(ctx))
}
