//go:build linux

package localcluster

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"golang.org/x/sync/errgroup"

	"github.com/tholepin/thole/internal/host/images"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
	"github.com/tholepin/thole/pkg/localcluster/internal/sandbox"
)

// Load imports a Docker or OCI image archive, which may be compressed with gzip or zstd, into every node.
// It replaces tags that exist, and returns the images' names. Every node must be running.
func (c *Cluster) Load(ctx context.Context, archive io.Reader) ([]string, error) {
	names, err := c.loadImages(ctx, archive)
	if err != nil {
		return nil, fmt.Errorf("load images into cluster %q: %w", c.Name(), err)
	}
	return names, nil
}

func (c *Cluster) loadImages(ctx context.Context, archive io.Reader) ([]string, error) {
	if err := needRoot(); err != nil {
		return nil, err
	}
	rec, err := c.load()
	if err != nil {
		return nil, err
	}
	for _, node := range rec.Nodes {
		if !node.Init.Running() {
			return nil, fmt.Errorf("%s: %w; start it first", node.Name, sandbox.ErrStopped)
		}
	}

	plain, err := compression.DecompressStream(archive)
	if err != nil {
		return nil, fmt.Errorf("decompress the archive: %w", err)
	}
	defer plain.Close()
	names := make([][]string, len(rec.Nodes))
	err = fanOut(ctx, plain, len(rec.Nodes), func(ctx context.Context, i int, r io.Reader) (err error) {
		if names[i], err = importInto(ctx, rec.Nodes[i], r); err != nil {
			return fmt.Errorf("%s: %w", rec.Nodes[i].Name, err)
		}
		return nil
	})
	return slices.Compact(slices.Sorted(slices.Values(names[0]))), err
}

// fanOut gives n consumers the same stream, which is read once.
func fanOut(ctx context.Context, source io.Reader, n int, consume func(context.Context, int, io.Reader) error) error {
	group, ctx := errgroup.WithContext(ctx)
	pipes, writers := make([]*io.PipeWriter, n), make([]io.Writer, n)
	for i := range n {
		r, w := io.Pipe()
		pipes[i], writers[i] = w, w
		context.AfterFunc(ctx, func() { w.CloseWithError(context.Cause(ctx)) })
		group.Go(func() error {
			if err := consume(ctx, i, r); err != nil {
				return err
			}
			// A tar reader leaves the padding, which would block the others.
			_, err := io.Copy(io.Discard, r)
			return err
		})
	}
	// Nothing waits for this goroutine, because a read of standard input cannot be interrupted.
	go func() {
		_, err := io.Copy(io.MultiWriter(writers...), source)
		for _, w := range pipes {
			w.CloseWithError(err)
		}
	}()
	return group.Wait()
}

func importInto(ctx context.Context, node inventory.Node, archive io.Reader) ([]string, error) {
	socket := node.Init.Path(paths.ContainerdSocket)
	if err := awaitSocket(ctx, socket); err != nil {
		return nil, err
	}
	store, err := images.Connect(socket)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	return store.Import(ctx, archive)
}

// awaitSocket gives a node that has just started the time to start containerd.
func awaitSocket(ctx context.Context, socket string) error {
	deadline := time.After(15 * time.Second)
	for {
		if _, err := os.Stat(socket); err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-deadline:
			return fmt.Errorf("containerd is not running; if the node has a config, see its %s", paths.ServiceLog("containerd"))
		case <-time.After(pollInterval):
		}
	}
}
