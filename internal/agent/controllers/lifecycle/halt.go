package lifecycle

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/internal/host/process"
	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// These limits keep a whole Halt within the 90 s that systemd gives a unit to stop.
const haltGrace, haltPodsLimit = 10 * time.Second, 30 * time.Second

// Halt stops the pods and the services; no controller may be running. If this were left to the end
// of the host's shutdown, etcd would outlive the network, and containerd's shims, which ignore
// SIGTERM, would delay the shutdown.
func Halt() error {
	errs := []error{stopService(render.KubeletService, 0)}
	if containerd, _ := process.Find(render.ContainerdService, 0); containerd != nil {
		errs = append(errs, haltPods())
	}
	errs = append(errs, stopService(render.EtcdService, hostspec.CurrentUsers.Etcd), stopService(render.EtcdService, hostspec.LegacyUsers.Etcd),
		stopService(render.ContainerdService, 0), stopService(render.KubePrismService, 0))
	process.KillHelpers("containerd-shim", paths.ContainerdSocket)
	return errors.Join(errs...)
}

func stopService(name string, user int) error {
	running, err := process.Find(name, user)
	if running != nil {
		return running.Stop(haltGrace)
	}
	return err
}

func haltPods() error {
	runtime, err := cri.New(paths.ContainerdSocket)
	if err != nil {
		return err
	}
	defer runtime.Close()
	ctx, cancel := context.WithTimeout(context.Background(), haltPodsLimit)
	defer cancel()
	return runtime.StopPods(ctx, nil, haltGrace, false)
}

// Resetting reports whether a reset has begun and not ended.
func (n *Node) Resetting() bool {
	intent, _ := intentEntry.Load(n.Store) // An unreadable intent cannot be resumed.
	return intent != nil && intent.Action == resources.Reset
}

// Wipe finishes a reset by removing the node's data. Call Halt first.
func (n *Node) Wipe() error { return n.wipe(resources.Lifecycle{}, zap.NewNop()) }
