// Package images keeps container images in a node's containerd, in the
// namespace that Kubernetes uses.
package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/continuity/fs"
	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	"github.com/opencontainers/image-spec/identity"
	"golang.org/x/sync/errgroup"
)

const (
	namespace   = "k8s.io"
	snapshotter = "overlayfs"
	// parallelUnpacks bounds the load that an import puts on a small host.
	parallelUnpacks = 3
)

// Store is a connection to containerd.
type Store struct {
	client *containerd.Client
}

// Connect opens the store behind a containerd socket.
func Connect(socket string) (*Store, error) {
	client, err := containerd.New(socket, containerd.WithDefaultNamespace(namespace), containerd.WithDefaultPlatform(platforms.Default()))
	if err != nil {
		return nil, fmt.Errorf("connect to containerd: %w", err)
	}
	return &Store{client: client}, nil
}

// Close ends the connection.
func (s *Store) Close() error { return s.client.Close() }

// Import adds the images of a Docker or OCI archive, replacing tags that exist,
// and returns their names.
func (s *Store) Import(ctx context.Context, archive io.Reader) ([]string, error) {
	return s.importArchive(ctx, archive, nil)
}

// ImportPinned is Import for images that the kubelet must never collect,
// because there may be no registry to get them back from.
func (s *Store) ImportPinned(ctx context.Context, archive io.Reader) ([]string, error) {
	return s.importArchive(ctx, archive, map[string]string{"io.cri-containerd.pinned": "pinned"})
}

func (s *Store) importArchive(ctx context.Context, archive io.Reader, labels map[string]string) ([]string, error) {
	imported, err := s.client.Import(ctx, archive, containerd.WithImageLabels(labels))
	if err != nil {
		return nil, fmt.Errorf("import image archive: %w", err)
	}
	if len(imported) == 0 {
		return nil, errors.New("import image archive: it holds no image with a name")
	}

	var names []string
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelUnpacks)
	for _, image := range imported {
		names = append(names, image.Name)
		group.Go(func() error {
			if err := containerd.NewImage(s.client, image).Unpack(ctx, snapshotter); err != nil {
				return fmt.Errorf("unpack image %s: %w", image.Name, err)
			}
			return nil
		})
	}
	return names, group.Wait()
}

// Image is one name of an image.
type Image struct {
	Name, Digest string
	// Size is that of the packed layers for this host, or zero if some are missing.
	Size    int64
	Created time.Time
}

// List returns the images, sorted by name.
func (s *Store) List(ctx context.Context) ([]Image, error) {
	stored, err := s.client.ListImages(ctx)
	if err != nil {
		return nil, fmt.Errorf("list images: %w", err)
	}
	var list []Image
	for _, image := range stored {
		size, _ := image.Size(ctx)
		list = append(list, Image{Name: image.Name(), Digest: image.Target().Digest.String(), Size: size, Created: image.Metadata().CreatedAt})
	}
	slices.SortFunc(list, func(a, b Image) int { return strings.Compare(a.Name, b.Name) })
	return list, nil
}

// ReadFile hands one file of an image to use. Links are followed inside the image.
func (s *Store) ReadFile(ctx context.Context, name, path string, use func(io.Reader) error) error {
	err := s.withRoot(ctx, name, func(root string) error {
		resolved, err := fs.RootPath(root, path)
		if err != nil {
			return err
		}
		file, err := os.Open(resolved)
		if err != nil {
			return errors.Unwrap(err)
		}
		return errors.Join(use(file), file.Close())
	})
	if err != nil {
		return fmt.Errorf("take %s out of image %s: %w", path, name, err)
	}
	return nil
}

// withRoot mounts an image, read-only, for the length of a call.
func (s *Store) withRoot(ctx context.Context, name string, use func(root string) error) error {
	// The lease owns the view, so containerd removes it even if we are killed.
	ctx, release, err := s.client.WithLease(ctx)
	if err != nil {
		return err
	}
	defer release(context.WithoutCancel(ctx)) //nolint:errcheck // It also expires.

	image, err := s.image(ctx, name)
	if err != nil {
		return err
	}
	if err := image.Unpack(ctx, snapshotter); err != nil {
		return err
	}
	layers, err := image.RootFS(ctx)
	if err != nil {
		return err
	}
	lease, _ := leases.FromContext(ctx)
	mounts, err := s.client.SnapshotService(snapshotter).View(ctx, "thole-"+lease, identity.ChainID(layers).String())
	if err != nil {
		return err
	}
	return mount.WithReadonlyTempMount(ctx, mounts, use)
}

func (s *Store) image(ctx context.Context, name string) (containerd.Image, error) {
	canonical, err := reference.ParseDockerRef(name)
	if err != nil {
		return nil, fmt.Errorf("parse image name %q: %w", name, err)
	}
	return s.client.GetImage(ctx, canonical.String())
}
