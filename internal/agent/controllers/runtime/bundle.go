package runtime

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// Bundle imports a bundle of images, once. The path may be empty.
func Bundle(path string) reconcile.Controller { return thisHost.bundle(path) }

func (h host) bundle(path string) reconcile.Controller {
	return reconcile.Controller{
		Name:    "bundle",
		Service: render.ContainerdService,
		Inputs:  []resources.Ref{containerdStatus},
		Outputs: []resources.Ref{resources.BundleTried},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			if path != "" {
				if !containerdStatus.Get(p).IsHealthy() {
					return reconcile.Waiting("containerd")
				}
				done, err := p.Go(reconcile.Task{
					Name: "import", Retry: reconcile.Backoff{First: time.Second, Longest: time.Minute},
					Work: func(ctx context.Context, _ func()) error { return h.importBundle(ctx, path) },
				})
				if !done && err == nil {
					return reconcile.Waiting("the images of %s to be imported", path)
				}
				p.Unfinished(err)
			}
			resources.BundleTried.Put(p, resources.Milestone{Note: path})
			return nil
		},
	}
}

func (h host) importBundle(ctx context.Context, path string) error {
	file, err := os.Open(path)
	// The file may be deleted once it has been imported.
	if os.IsNotExist(err) && files.Exists(h.path(paths.ImportedBundle)) {
		return nil
	} else if err != nil {
		return fmt.Errorf("read the bundle: %w", err)
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return fmt.Errorf("read the bundle: %w", err)
	}
	mark := fmt.Sprintln(info.Size(), info.ModTime().UnixNano())
	if last, _ := os.ReadFile(h.path(paths.ImportedBundle)); string(last) == mark {
		return nil
	}

	return h.withImages(func(store imageStore) error {
		if _, err := store.ImportPinned(ctx, file); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		return files.Write(h.path(paths.ImportedBundle), []byte(mark), files.Private)
	})
}
