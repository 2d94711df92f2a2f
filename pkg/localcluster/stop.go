//go:build linux

package localcluster

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/tholepin/thole/pkg/localcluster/internal/cgroups"
	"github.com/tholepin/thole/pkg/localcluster/internal/hostnet"
	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
	"github.com/tholepin/thole/pkg/localcluster/internal/sandbox"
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
		node.Booted, node.Init, node.Cgroups = time.Time{}, sandbox.Process{}, cgroups.Plan{}
	}
	return c.store.Save(rec)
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
	if err := powerOffAll(ctx, nodes, true); err != nil {
		// A node that may still run keeps its disk.
		return errors.Join(err, rec.Network.Down(ctx))
	}
	if err := errors.Join(rec.Network.Down(ctx), c.store.RemoveFiles(rec.Name)); err != nil {
		return err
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
