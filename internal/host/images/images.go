// Package images imports, pulls, reads and removes container images in a node's containerd.
//
// It uses only the containerd namespace of Kubernetes, so the kubelet sees the same
// images. An image is only ever mounted read-only.
package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/diff"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	"golang.org/x/sync/errgroup"
)

const (
	namespace   = "k8s.io"
	snapshotter = "overlayfs"
	// parallelUnpacks bounds the load that an import puts on a small host.
	parallelUnpacks = 3
	pinnedLabel     = "io.cri-containerd.pinned"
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
	return s.importArchive(ctx, archive, map[string]string{pinnedLabel: "pinned"})
}

func (s *Store) importArchive(ctx context.Context, archive io.Reader, labels map[string]string) ([]string, error) {
	imported, err := s.client.Import(ctx, archive, containerd.WithImageLabels(labels))
	if err != nil {
		return nil, fmt.Errorf("import image archive: %w", err)
	}
	if len(imported) == 0 {
		return nil, errors.New("import image archive: it contains no image with a name")
	}

	var names []string
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelUnpacks)
	for _, image := range imported {
		names = append(names, image.Name)
		group.Go(func() error {
			if err := unpack(ctx, containerd.NewImage(s.client, image)); err != nil {
				return fmt.Errorf("unpack image %s: %w", image.Name, err)
			}
			return nil
		})
	}
	return names, group.Wait()
}

// unpack writes each layer through to the disk before containerd records it. Otherwise a power
// cut could leave an image with empty files, which nothing would unpack again.
func unpack(ctx context.Context, image containerd.Image) error {
	return image.Unpack(ctx, snapshotter, containerd.WithUnpackApplyOpts(diff.WithSyncFs(true)))
}

// Image is one name of an image.
type Image struct {
	Name, Digest string
	// Size is the compressed size for this host's platform, or zero if some layers are missing.
	Size    int64
	Created time.Time
	Labels  map[string]string
}

// Pinned reports whether the kubelet must never collect the image, as after ImportPinned.
func (i Image) Pinned() bool { return i.Labels[pinnedLabel] != "" }

// List returns the images, sorted by name.
func (s *Store) List(ctx context.Context) ([]Image, error) {
	stored, err := s.client.ListImages(ctx)
	if err != nil {
		return nil, fmt.Errorf("list images: %w", err)
	}
	var list []Image
	for _, image := range stored {
		size, _ := image.Size(ctx)
		list = append(list, Image{Name: image.Name(), Digest: image.Target().Digest.String(), Size: size, Created: image.Metadata().CreatedAt, Labels: image.Labels()})
	}
	slices.SortFunc(list, func(a, b Image) int { return strings.Compare(a.Name, b.Name) })
	return list, nil
}

// Remove deletes one name of an image, if it exists. The layers go with the last name, unless a
// container uses them.
func (s *Store) Remove(ctx context.Context, name string) error {
	if err := s.client.ImageService().Delete(ctx, name, images.SynchronousDelete()); err != nil && !errdefs.IsNotFound(err) {
		return fmt.Errorf("remove image %s: %w", name, err)
	}
	return nil
}

func (s *Store) image(ctx context.Context, name string) (containerd.Image, error) {
	canonical, err := reference.ParseDockerRef(name)
	if err != nil {
		return nil, fmt.Errorf("parse image name %q: %w", name, err)
	}
	return s.client.GetImage(ctx, canonical.String())
}
