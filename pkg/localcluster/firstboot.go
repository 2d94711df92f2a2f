//go:build linux

package localcluster

import (
	"context"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/pkg/localcluster/internal/bringup"
	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
)

// machines is what a cluster's first boot does to the host. Tests replace it.
type machines interface {
	setUpNetwork(ctx context.Context, p *progress) error
	// boot starts the stopped nodes among those given, or among all if none is given,
	// and returns the new record.
	boot(ctx context.Context, addresses ...netip.Addr) (*inventory.Cluster, error)
	killAll(ctx context.Context) error
}

// firstBoot sets up a new cluster's network and starts its nodes, and returns the new record.
func (c *Cluster) firstBoot(ctx context.Context, p *progress, host machines) (rec *inventory.Cluster, err error) {
	if err := p.step(networkStep(c.initial), func() error { return host.setUpNetwork(ctx, p) }); err != nil {
		return nil, err
	}
	// One import that is cloned saves the time and disk space of an import on each node of each cluster.
	if c.initial.Bundle != "" {
		found, err := c.giveImages(ctx, p, c.initial, c.initial.Nodes)
		if err == nil && !found {
			err = c.importOnce(ctx, p, host)
		}
		if err != nil {
			return nil, err
		}
	}
	err = p.step(startStep, func() (err error) {
		rec, err = host.boot(ctx)
		return err
	})
	return rec, err
}

// importOnce has the first node import the bundle, and keeps the result for the others.
func (c *Cluster) importOnce(ctx context.Context, p *progress, host machines) error {
	first, imported := c.initial.Nodes[0], false
	err := p.step("import images", func() error {
		rec, err := host.boot(ctx, first.Address)
		if err != nil {
			return err
		}
		alone := *rec
		alone.Nodes = rec.Nodes[:1]
		w := &waiter{progress: p, store: c.store, cluster: &alone}
		return w.poll(ctx, func(ctx context.Context) error {
			if imported = files.Exists(c.onDisk(first, paths.ImportedBundle)); imported {
				return nil
			}
			// A failure is left for the later steps to explain; they may not need the bundle.
			if waits, _ := w.api(first).Waits(ctx); slices.ContainsFunc(waits, func(wait resources.Wait) bool { return wait.Failing && wait.Service != "" }) {
				return nil
			}
			return bringup.NotYet(first.Name + " is importing the bundle")
		})
	})
	if err != nil || !imported {
		return err
	}

	// containerd's databases can be copied only while it is stopped.
	if err := host.killAll(ctx); err != nil {
		return err
	}
	if err := c.keepImages(ctx, first); err != nil {
		p.emit(StepWarning, "each node will import the bundle by itself: "+err.Error())
	}
	_, err = c.giveImages(ctx, p, c.initial, c.initial.Nodes[1:])
	return err
}

// onDisk returns the host's path to a file on a node's disk.
func (c *Cluster) onDisk(node inventory.Node, path string) string {
	return filepath.Join(c.store.NodeDir(c.Name(), node.Name), path)
}

// realMachines changes the host, each time under the cluster's lock.
type realMachines struct{ cluster *Cluster }

func (m realMachines) setUpNetwork(ctx context.Context, p *progress) error {
	return m.cluster.withLock(ctx, func(rec *inventory.Cluster) error { return setUpNetwork(ctx, p, m.cluster.store, rec) })
}

func (m realMachines) boot(ctx context.Context, addresses ...netip.Addr) (updated *inventory.Cluster, err error) {
	err = m.cluster.withLock(ctx, func(rec *inventory.Cluster) error {
		updated = rec
		nodes, err := nodesToBoot(rec, addresses)
		if err != nil {
			return err
		}
		return bootAll(ctx, m.cluster.store, rec, nodes)
	})
	return updated, err
}

func (m realMachines) killAll(ctx context.Context) error {
	return m.cluster.Stop(ctx, StopOptions{Kill: true})
}
