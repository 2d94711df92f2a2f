package runtime

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/images"
	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// APIServerImages pulls the API server's image and the sandbox image, until the API server has been
// ready once. The kubelet would pull them too, but later, and with no API server it could not
// report a failure.
func APIServerImages() reconcile.Controller { return thisHost.apiServerImages() }

func (h host) apiServerImages() reconcile.Controller {
	sandbox, server := &pull{host: h, task: "sandbox"}, &pull{host: h, task: "api-server"}
	return reconcile.Controller{
		Name:    "api-server-images",
		Service: render.ContainerdService,
		Inputs:  resources.NodeAnd(containerdSpec, containerdStatus, resources.BundleTried, resources.APIServerStatus),
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			node, status, spec := resources.ControlPlane(p), resources.APIServerStatus.Get(p), containerdSpec.Get(p)
			if node == nil || status == nil || status.HasServed || spec == nil || !canPull(p) {
				return nil
			}
			if done, reason := server.get(p, node, node.ControlPlane.APIServer.Image, nil); !done {
				p.Unfinished(reason)
			}
			if done, reason := sandbox.get(p, node, render.SandboxImage(spec.Files), nil); !done {
				p.Unfinished(reason)
			}
			return nil
		},
	}
}

func canPull(r resources.Reader) bool {
	return containerdStatus.Get(r).IsHealthy() && resources.BundleTried.Get(r) != nil
}

// pull fetches one image at a time in a task, and tracks its progress.
//
// Progress is counted in tenths, because each step becomes a service event and a log line. Only a
// new maximum counts, so a pull that keeps failing at the same point keeps showing its error.
type pull struct {
	host host
	task string

	mu            sync.Mutex
	image         string
	tenths, total int64
	finished      bool
}

// get pulls an image unless it is there, and then calls use, if that is set. It
// returns whether both are done, and the wait or failure to show if they are not.
func (l *pull) get(p *reconcile.Pass, node *render.Node, image string, use func(context.Context, imageStore) error) (done bool, reason error) {
	hosts, wake := node.RegistryHosts(), p.Wake
	_, err := p.Go(reconcile.Task{
		Name: l.task, Retry: reconcile.Backoff{First: time.Second, Longest: 30 * time.Second},
		// Retry at once when containerd restarts, since it may now have the registry credentials
		// that were missing.
		Key: fmt.Sprint(image, containerdStatus.Get(p).HealthChanged, hostspec.HashFiles(hosts)),
		Work: func(ctx context.Context, working func()) error {
			// A task that has called working triggers no pass when it ends, so trigger one.
			defer wake()
			return l.host.withImages(func(store imageStore) error {
				err := l.host.pullIfMissing(ctx, store, image, hosts, func(now images.Progress) {
					if l.advance(image, now) {
						working()
						wake()
					}
				})
				if err == nil && use != nil {
					err = use(ctx, store)
				}
				if err == nil {
					l.finish(image)
				}
				return err
			})
		},
	})

	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case err != nil:
		return false, err
	case l.image != image || l.finished:
		return l.image == image, reconcile.Waiting("image %s", image)
	default:
		return false, reconcile.Waiting("image %s: %d%% of %.1f MiB pulled", image, 10*l.tenths, float64(l.total)/(1<<20))
	}
}

// advance records the progress, and reports whether it has passed another tenth.
func (l *pull) advance(image string, now images.Progress) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	tenths := 10 * now.Done / now.Total
	if l.image == image && !l.finished && tenths <= l.tenths {
		return false
	}
	l.image, l.tenths, l.total, l.finished = image, tenths, now.Total, false
	return true
}

func (l *pull) finish(image string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.image, l.finished = image, true
}

func (h host) pullIfMissing(ctx context.Context, store imageStore, image string, hosts []hostspec.File, report func(images.Progress)) error {
	if has, err := store.Has(ctx, image); has || err != nil {
		return err
	}
	// Wait for containerd to have this config's registry settings, or it would contact a registry
	// that a mirror is meant to replace.
	for _, file := range hosts {
		if current, _ := os.ReadFile(h.path(file.Path)); !bytes.Equal(current, file.Content) {
			return reconcile.Waiting("containerd to load the config's registry settings")
		}
	}
	return store.Pull(ctx, image, report)
}
