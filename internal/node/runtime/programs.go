package runtime

import (
	"context"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/images"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/reconcile"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// Program provides the binary of the kubelet or etcd, from the image that the
// config names. Once taken out it is kept, so a restart needs no image.
func Program(service string) reconcile.Controller {
	output, status := resources.Programs.ID(service), resources.ServiceStatuses.ID(service)
	source := &pull{task: "extract"}
	return reconcile.Controller{
		Name:    service + "-program",
		Service: service,
		Inputs:  resources.NodeAnd(containerdStatus, status, resources.BundleTried),
		Outputs: []resources.Ref{output},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			node := resources.Node(p)
			image := imageOf(service, node)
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

			if !canPull(p) {
				return reconcile.Waiting("containerd and its images")
			}
			// Once it is done, the next pass finds the file.
			_, reason := source.get(p, node, image, func(ctx context.Context, store *images.Store) error { return extract(ctx, store, image, path) })
			return reason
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

func extract(ctx context.Context, store *images.Store, image, path string) error {
	if err := files.MakeDir(filepath.Dir(path), files.Access{Mode: 0o755}); err != nil {
		return err
	}
	return store.TakeProgram(ctx, image, "/usr/local/bin/"+filepath.Base(path), path)
}

// pruneExcept removes a program's other versions.
func pruneExcept(programs []string) error {
	versions := filepath.Dir(filepath.Dir(programs[0]))
	return files.Prune(versions, func(name string) bool {
		return slices.ContainsFunc(programs, func(program string) bool { return filepath.Dir(program) == filepath.Join(versions, name) })
	})
}
