//go:build linux

package localcluster

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
	"github.com/tholepin/thole/pkg/localcluster/internal/sandbox"
)

// CleanImages deletes the unpacked bundles that are kept for later clusters. Clusters and saves
// keep their images, and so the disk space that those take.
func CleanImages(ctx context.Context) error {
	err := withInner(ctx, inventory.Store.Images, func(images inventory.Store) (err error) {
		entries, _ := os.ReadDir(string(images))
		for _, entry := range entries {
			err = errors.Join(err, images.Discard(entry.Name()))
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("clean the unpacked images: %w", err)
	}
	return nil
}

// withInner calls f with the store of saves or of images, while no other command uses that.
func withInner(ctx context.Context, inner func(inventory.Store) inventory.Store, f func(inventory.Store) error) error {
	store, err := openStore()
	if err = errors.Join(needRoot(), err); err != nil {
		return err
	}
	return lockInner(ctx, inner(store), f)
}

func lockInner(ctx context.Context, inner inventory.Store, f func(inventory.Store) error) error {
	unlock, err := inner.LockInner(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	return f(inner)
}

// bundleLink is, in a folder of the store of images, a link to the file that was unpacked.
const bundleLink = "bundle"

// unpackedName is the name of a cluster's bundle in the store of images. containerd's own
// version counts, as its databases have a format.
func unpackedName(rec *inventory.Cluster) string {
	version := sha256.New()
	for _, file := range []string{rec.Bundle, rec.Containerd} {
		if info, err := os.Stat(file); err == nil {
			fmt.Fprintln(version, file, info.Size(), info.ModTime().UnixNano())
		}
	}
	return fmt.Sprintf("%.8x", version.Sum(nil))
}

// giveImages gives nodes that have never booted the unpacked bundle, and reports whether there was one.
func (c *Cluster) giveImages(ctx context.Context, p *progress, rec *inventory.Cluster, nodes []inventory.Node) (found bool, err error) {
	err = lockInner(ctx, c.store.Images(), func(images inventory.Store) error {
		source := images.Dir(unpackedName(rec))
		if found = files.Exists(source); !found {
			return nil
		}
		return p.step("share images", func() error {
			for _, node := range nodes {
				disk := c.store.NodeDir(rec.Name, node.Name)
				if err := os.MkdirAll(disk, 0o700); err != nil {
					return err
				}
				if err := (sandbox.Clone{From: source, To: disk, Only: paths.ContainerdRoot}).Run(ctx); err != nil {
					p.emit(StepWarning, node.Name+" will import the bundle by itself: "+err.Error())
					if removeErr := os.RemoveAll(disk + paths.ContainerdRoot); removeErr != nil {
						return errors.Join(err, removeErr)
					}
				}
			}
			return nil
		})
	})
	return found, err
}

// keepImages stores the images of a stopped node that has done nothing but import the bundle. They
// replace those of an earlier version of that file, and of any file that is gone.
func (c *Cluster) keepImages(ctx context.Context, node inventory.Node) error {
	return lockInner(ctx, c.store.Images(), func(images inventory.Store) error {
		name, unfinished := unpackedName(c.initial), images.Dir(inventory.Unfinished)
		entries, _ := os.ReadDir(string(images))
		for _, entry := range entries {
			if bundle, _ := os.Readlink(filepath.Join(images.Dir(entry.Name()), bundleLink)); bundle == c.initial.Bundle || !files.Exists(bundle) {
				if err := images.Discard(entry.Name()); err != nil {
					return err
				}
			}
		}
		err := errors.Join(os.Mkdir(unfinished, 0o700), os.Symlink(c.initial.Bundle, filepath.Join(unfinished, bundleLink)))
		if err == nil {
			err = sandbox.Clone{From: c.store.NodeDir(c.Name(), node.Name), To: unfinished, Only: paths.ContainerdRoot}.Run(ctx)
		}
		if err == nil {
			err = publishDir(unfinished, images.Dir(name))
		}
		return errors.Join(err, os.RemoveAll(unfinished))
	})
}
