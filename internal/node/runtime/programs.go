package runtime

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"time"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/images"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/reconcile"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

var runnable = files.Access{Mode: 0o755}

// Program provides the binary of the kubelet or etcd, from the image that the
// config names. Once taken out it is kept, so a restart needs no image.
func Program(service string) reconcile.Controller {
	output, status := resources.Programs.ID(service), resources.ServiceStatuses.ID(service)
	return reconcile.Controller{
		Name:    service + "-program",
		Service: service,
		Inputs:  resources.NodeAnd(containerdStatus, status, resources.BundleTried),
		Outputs: []resources.Ref{output},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			image := imageOf(service, resources.Node(p))
			if image == "" {
				return nil
			}
			path := fmt.Sprintf("%s/%s/%.8x/%[2]s", paths.Programs, service, sha256.Sum256([]byte(image)))
			if files.Exists(path) {
				output.Put(p, resources.Program{Image: image, Path: path})
				if running := status.Get(p); running != nil && len(running.Programs) > 0 {
					p.Unfinished(pruneExcept(append([]string{path}, running.Programs...)))
				}
				return nil
			}

			if !containerdStatus.Get(p).IsHealthy() || resources.BundleTried.Get(p) == nil {
				return reconcile.Waiting("containerd and its images")
			}
			if _, err := p.Go(reconcile.Task{
				Name: "extract", Key: image, Retry: reconcile.Backoff{First: time.Second, Longest: 30 * time.Second},
				Work: func(ctx context.Context, _ func()) error { return extract(ctx, image, path) },
			}); err != nil {
				return err
			}
			return reconcile.Waiting("image %s", image)
		},
	}
}

func imageOf(service string, node *render.Node) string {
	switch {
	case node != nil && service == render.KubeletService:
		return node.Kubelet.Image
	case node != nil && node.ControlPlane != nil:
		return node.ControlPlane.Etcd.Image
	default:
		return ""
	}
}

func extract(ctx context.Context, image, path string) error {
	return withImages(func(store *images.Store) error {
		if err := store.Ensure(ctx, image); err != nil {
			return err
		}
		return store.ReadFile(ctx, image, "/usr/local/bin/"+filepath.Base(path), func(content io.Reader) error {
			if err := files.MakeDir(filepath.Dir(path), runnable); err != nil {
				return err
			}
			return files.WriteFrom(path, content, runnable)
		})
	})
}

// pruneExcept removes a program's other versions.
func pruneExcept(programs []string) error {
	versions := filepath.Dir(filepath.Dir(programs[0]))
	return files.Prune(versions, func(name string) bool {
		return slices.ContainsFunc(programs, func(program string) bool { return filepath.Dir(program) == filepath.Join(versions, name) })
	})
}
