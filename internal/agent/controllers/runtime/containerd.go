// Package runtime configures containerd, imports the image bundle, and extracts the kubelet and
// etcd binaries from their images.
//
// containerd and the import need no machine config, so that a node has its images by the time it
// gets one.
package runtime

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/pkg/oci"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/command"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/fileset"
	"github.com/tholepin/thole/internal/host/probe"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

var (
	containerdSpec   = resources.ServiceSpecs.ID(render.ContainerdService)
	containerdStatus = resources.ServiceStatuses.ID(render.ContainerdService)
)

// Containerd publishes containerd's service spec.
func Containerd() reconcile.Controller {
	return reconcile.Controller{
		Name:    "containerd-spec",
		Service: render.ContainerdService,
		// The status is an input so that a restart of containerd picks up the host's new drop-ins.
		Inputs:  resources.NodeAnd(containerdStatus),
		Outputs: []resources.Ref{containerdSpec},
		Reconcile: func(ctx context.Context, p *reconcile.Pass) error {
			node := resources.Node(p)
			if node == nil {
				node = &render.Node{Model: &config.Model{}, Host: *resources.HostFacts.Get(p)}
			}
			found, err := inspectHost(ctx, p, *node)
			if err != nil {
				return err
			}
			// An invalid drop-in file on the host is skipped and reported; containerd still starts.
			service, findings := node.Containerd(found)
			p.Unfinished(findings.Err())
			run, secrets := resources.RunService(found.Containerd, "", service)
			if _, err := fileset.Write(secrets, time.Now()); err != nil {
				return err
			}
			containerdSpec.Put(p, run)
			return nil
		},
	}
}

// BeforeContainerd removes the settings of registries that the spec no longer has.
func BeforeContainerd(spec resources.ServiceSpec) error { return thisHost.pruneRegistries(spec) }

func (h host) pruneRegistries(spec resources.ServiceSpec) error {
	return files.Prune(h.path(render.RegistryHostsDir), func(name string) bool {
		_, kept := spec.Files[filepath.Join(render.RegistryHostsDir, name, "hosts.toml")]
		return kept
	})
}

// dropInFiles returns the host's drop-ins for containerd.
func (h host) dropInFiles(node render.Node) []string {
	found, _ := filepath.Glob(h.path(paths.RuntimeDropIns)) // The patterns are valid.
	if node.Host.OtherRuntime != "" {
		return found
	}
	usual, _ := filepath.Glob(h.path(paths.UsualDropIns))
	// One that the config writes would reach containerd without a trial, and so with no rollback.
	return append(found, slices.DeleteFunc(usual, func(path string) bool {
		return slices.ContainsFunc(node.HostChanges.Files, func(file config.File) bool { return h.path(file.Path) == path })
	})...)
}

func inspectHost(ctx context.Context, p *reconcile.Pass, node render.Node) (render.Runtime, error) {
	found, err := findPrograms(ctx, p)
	for _, path := range thisHost.dropInFiles(node) {
		content, readErr := os.ReadFile(path)
		found.DropIns, err = append(found.DropIns, config.File{Path: path, Content: string(content)}), errors.Join(err, readErr)
	}

	spec, specErr := oci.GenerateSpec(namespaces.WithNamespace(ctx, "k8s.io"), nil, &containers.Container{}, oci.WithoutRunMount)
	if specErr == nil {
		// containerd clears the rlimits of its default OCI spec, but not those of a base spec that
		// it is given.
		spec.Process.Rlimits = nil
		found.DefaultSpec = *spec
	}
	return found, errors.Join(err, specErr)
}

func findPrograms(ctx context.Context, p *reconcile.Pass) (render.Runtime, error) {
	found, err := probe.OwnRuntime(ctx)
	plugins, pluginsErr := found.CNIPlugins()
	// Missing CNI plugins matter only to the built-in pod network, and must not stop containerd: a
	// control plane starts without them.
	if node := resources.Node(p); node != nil && node.BuiltinPodNetwork() {
		p.Unfinished(pluginsErr)
	}
	nvidia, _ := command.Find("nvidia-container-runtime") // Most hosts have none.
	return render.Runtime{Containerd: found.Containerd, Shim: found.Shim, Runc: found.Runc, NVIDIA: nvidia, CNIPlugins: cmp.Or(plugins, paths.CNIPlugins)}, err
}
