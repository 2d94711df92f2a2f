package runtime

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/fileset"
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
	var progress pullProgress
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

			if !containerdStatus.Get(p).IsHealthy() || resources.BundleTried.Get(p) == nil {
				return reconcile.Waiting("containerd and its images")
			}
			// A containerd that has started anew may have the login that was lacking.
			key := fmt.Sprint(image, containerdStatus.Get(p).HealthChanged, fileset.Hash(node.RegistryHosts()))
			wake := p.Wake
			if _, err := p.Go(reconcile.Task{
				Name: "extract", Key: key, Retry: reconcile.Backoff{First: time.Second, Longest: 30 * time.Second},
				Work: func(ctx context.Context, working func()) error {
					// The end of a task that has said it is working brings no pass.
					defer wake()
					return extract(ctx, node, image, path, func(now images.Progress) {
						if progress.advance(image, now) {
							working()
							wake()
						}
					})
				},
			}); err != nil {
				return err
			}
			return reconcile.Waiting("image %s%s", image, progress.of(image))
		},
	}
}

// pullProgress is the furthest that the pull of an image has come, in tenths: each
// step is an event of the service, and a line in the log. A pull that fails over
// and over at one point therefore keeps showing its error.
type pullProgress struct {
	mu     sync.Mutex
	image  string
	tenths int64
	total  int64
}

// advance reports whether there is something new to show.
func (p *pullProgress) advance(image string, now images.Progress) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	tenths := 10 * now.Done / now.Total
	if p.image == image && tenths <= p.tenths {
		return false
	}
	p.image, p.tenths, p.total = image, tenths, now.Total
	return true
}

func (p *pullProgress) of(image string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.image != image {
		return ""
	}
	return fmt.Sprintf(": %d%% of %.1f MiB pulled", 10*p.tenths, float64(p.total)/(1<<20))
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

func extract(ctx context.Context, node *render.Node, image, path string, report func(images.Progress)) error {
	return withImages(func(store *images.Store) error {
		if err := obtain(ctx, store, node, image, report); err != nil {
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

func obtain(ctx context.Context, store *images.Store, node *render.Node, image string, report func(images.Progress)) error {
	if has, err := store.Has(ctx, image); has || err != nil {
		return err
	}
	// The containerd from before this config would ask the registry that a mirror is to replace.
	for _, file := range node.RegistryHosts() {
		if current, _ := os.ReadFile(file.Path); !bytes.Equal(current, file.Content) {
			return reconcile.Waiting("containerd to take the config's registry settings")
		}
	}
	return store.Pull(ctx, image, report)
}

// pruneExcept removes a program's other versions.
func pruneExcept(programs []string) error {
	versions := filepath.Dir(filepath.Dir(programs[0]))
	return files.Prune(versions, func(name string) bool {
		return slices.ContainsFunc(programs, func(program string) bool { return filepath.Dir(program) == filepath.Join(versions, name) })
	})
}
