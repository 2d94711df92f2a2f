// Package runtime provides the container runtime and what comes out of it: it
// configures containerd, imports the bundle, and takes the kubelet and etcd out
// of their images.
//
// It works without a config too, so that a node has its images by the time it
// gets one.
package runtime

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/probe"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/reconcile"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

var (
	containerdSpec   = resources.ServiceSpecs.ID(render.ContainerdService)
	containerdStatus = resources.ServiceStatuses.ID(render.ContainerdService)
)

// Containerd decides how containerd runs.
func Containerd() reconcile.Controller {
	return reconcile.Controller{
		Name:    "containerd-spec",
		Service: render.ContainerdService,
		Inputs:  resources.NodeAnd(),
		Outputs: []resources.Ref{containerdSpec},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			node := resources.Node(p)
			if node == nil {
				node = &render.Node{Model: &config.Model{}, Host: *resources.HostFacts.Get(p)}
			}
			programs, err := findPrograms()
			if err != nil {
				return err
			}
			service := node.Containerd(programs)
			if _, err := service.Files.Write(time.Now()); err != nil {
				return err
			}
			containerdSpec.Put(p, resources.RunService(programs.Containerd, service))
			return nil
		},
	}
}

func findPrograms() (render.Runtime, error) {
	containerd, err1 := probe.Program("containerd")
	shim, err2 := probe.Program("containerd-shim-runc-v2")
	runc, err3 := probe.Program("runc")
	programs := render.Runtime{Containerd: containerd, Shim: shim, Runc: runc, CNIPlugins: paths.CNIPlugins}
	// A cluster with its own CNI needs none of ours.
	if bridge, err := probe.Program("bridge", paths.CNIPlugins, "/usr/lib/cni", "/usr/libexec/cni"); err == nil {
		programs.CNIPlugins = filepath.Dir(bridge)
	}
	return programs, errors.Join(err1, err2, err3)
}
