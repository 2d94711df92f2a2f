package images

import (
	"context"
	"fmt"
	"strings"
	"syscall"

	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/opencontainers/image-spec/identity"
)

// UseMountDir says where images are mounted while they are read, and unmounts
// what a killed process left there.
func UseMountDir(dir string) error {
	if err := mount.SetTempMountLocation(dir); err != nil {
		return fmt.Errorf("make folder %s: %w", dir, err)
	}
	_, err := mount.CleanupTempMounts(syscall.MNT_DETACH)
	return err
}

// withRoot mounts an image read-only while it calls use with the mount point and the
// folders of the image's layers.
func (s *Store) withRoot(ctx context.Context, name string, use func(root string, layers []string) error) error {
	// The snapshot is made under a lease, so containerd removes it even if this process is killed.
	ctx, release, err := s.client.WithLease(ctx)
	if err != nil {
		return err
	}
	defer release(context.WithoutCancel(ctx)) //nolint:errcheck // The lease expires by itself.

	image, err := s.image(ctx, name)
	if err != nil {
		return err
	}
	if err := unpack(ctx, image); err != nil {
		return err
	}
	digests, err := image.RootFS(ctx)
	if err != nil {
		return err
	}
	lease, _ := leases.FromContext(ctx)
	mounts, err := s.client.SnapshotService(snapshotter).View(ctx, "thole-"+lease, identity.ChainID(digests).String())
	if err != nil {
		return err
	}
	return mount.WithReadonlyTempMount(ctx, mounts, func(root string) error { return use(root, layersOf(mounts)) })
}

// layersOf returns the folders of a mounted image, the topmost first.
func layersOf(mounts []mount.Mount) []string {
	if len(mounts) != 1 {
		return nil
	}
	if mounts[0].Type == "bind" {
		return []string{mounts[0].Source}
	}
	for _, option := range mounts[0].Options {
		if list, found := strings.CutPrefix(option, "lowerdir="); found {
			return strings.Split(list, ":")
		}
	}
	return nil
}
