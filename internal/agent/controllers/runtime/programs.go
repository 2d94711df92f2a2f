package runtime

import (
	"context"
	"path/filepath"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// Program extracts the binary of the kubelet or etcd from the image that the config names. The
// binary is kept, so a restart does not need the image.
func Program(service string) reconcile.Controller { return thisHost.program(service) }

func (h host) program(service string) reconcile.Controller {
	output := resources.Programs.ID(service)
	source := &pull{host: h, task: "extract"}
	return reconcile.Controller{
		Name:    service + "-program",
		Service: service,
		Inputs:  resources.NodeAnd(containerdStatus, resources.BundleTried, resources.OtherConfigsInUse),
		Outputs: []resources.Ref{output},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			node := resources.Node(p)
			image := imageOf(service, node)
			if image == "" {
				return nil
			}
			path := h.path(paths.Program(service, image))
			if files.Exists(path) {
				output.Put(p, resources.Program{Image: image, Path: path})
				// Keep earlier versions while a rollback is possible, because their images may be
				// gone by then.
				if resources.OtherConfigsInUse.Get(p) == nil {
					p.Unfinished(pruneExcept(path))
				}
				return nil
			}

			if !canPull(p) {
				return reconcile.Waiting("containerd and its images")
			}
			// Success needs no handling here: the next pass finds the file.
			_, reason := source.get(p, node, image, func(ctx context.Context, store imageStore) error { return store.ExtractService(ctx, image, path) })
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

// pruneExcept removes a program's other versions.
func pruneExcept(program string) error {
	dir := filepath.Dir(program)
	return files.Prune(filepath.Dir(dir), func(name string) bool { return name == filepath.Base(dir) })
}
