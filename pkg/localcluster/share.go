//go:build linux

package localcluster

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/pkg/localcluster/internal/bringup"
	"github.com/tholepin/thole/pkg/localcluster/internal/record"
	"github.com/tholepin/thole/pkg/localcluster/internal/sandbox"
)

// shareImages has the first node import the bundle, and gives the others the result,
// which saves the work and the disk space of an import for each. It leaves all stopped.
func (c *Cluster) shareImages(ctx context.Context, p *progress) error {
	if c.fixed.Bundle == "" || len(c.fixed.Nodes) < 2 {
		return nil
	}
	first := c.fixed.Nodes[0]
	onDisk := func(node record.Node, path string) string {
		return filepath.Join(c.store.NodeDir(c.Name(), node.Name), path)
	}
	rec, err := c.powerOn(ctx, p, []netip.Addr{first.Address})
	if err != nil {
		return err
	}
	alone := *rec
	alone.Nodes = rec.Nodes[:1]
	w, imported := &waiter{progress: p, store: c.store, cluster: &alone}, false
	err = w.await(ctx, "import images", func(ctx context.Context) error {
		if imported = files.Exists(onDisk(first, paths.ImportedBundle)); imported {
			return nil
		}
		// A failure is left for the later steps to explain; they may not need the bundle.
		if waits, _ := w.api(first).Waits(ctx); slices.ContainsFunc(waits, func(wait resources.Wait) bool { return wait.Failing && wait.Service != "" }) {
			return nil
		}
		return bringup.NotYet(first.Name + " is importing the bundle")
	})
	if err != nil || !imported {
		return err
	}

	return p.step("share images", func() error {
		// containerd's databases can be copied only at rest.
		if err := c.Stop(ctx, StopOptions{Kill: true}); err != nil {
			return err
		}
		for _, node := range rec.Nodes[1:] {
			target := onDisk(node, paths.ContainerdRoot)
			if err := sandbox.ShareImages(onDisk(first, paths.ContainerdRoot), target); err != nil {
				p.emit(StepWarning, node.Name+" will import the bundle by itself: "+err.Error())
				if removeErr := os.RemoveAll(target); removeErr != nil {
					return errors.Join(err, removeErr)
				}
			}
		}
		return nil
	})
}
