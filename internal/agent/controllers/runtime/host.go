package runtime

import (
	"context"
	"io"
	"path/filepath"

	"github.com/tholepin/thole/internal/host/images"
	"github.com/tholepin/thole/internal/paths"
)

// imageStore is the part of images.Store that these controllers use.
type imageStore interface {
	Has(ctx context.Context, image string) (bool, error)
	Pull(ctx context.Context, image string, report func(images.Progress)) error
	ImportPinned(ctx context.Context, archive io.Reader) ([]string, error)
	ExtractService(ctx context.Context, image, target string) error
	io.Closer
}

// host is the file system and the containerd that these controllers act on.
type host struct {
	root    string
	connect func() (imageStore, error)
}

var thisHost = host{root: "/", connect: func() (imageStore, error) { return images.Connect(paths.ContainerdSocket) }}

func (h host) path(absolute string) string { return filepath.Join(h.root, absolute) }

func (h host) withImages(use func(imageStore) error) error {
	store, err := h.connect()
	if err != nil {
		return err
	}
	defer store.Close()
	return use(store)
}
