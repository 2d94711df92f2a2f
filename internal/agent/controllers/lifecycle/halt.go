package lifecycle

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/internal/host/process"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// All of a halt fits in the 90 s that systemd gives a unit to stop.
const haltGrace, haltPodsLimit = 10 * time.Second, 30 * time.Second

// Halt stops the pods and the services while no controller runs. Left to the end
// of a host's shutdown, etcd would outlive the network, and containerd's shims,
// which ignore the signal, would hold it up.
func Halt() error {
	errs := []error{stopService(render.KubeletService, 0)}
	if containerd, _ := process.Find(render.ContainerdService, 0); containerd != nil {
		errs = append(errs, haltPods())
	}
	errs = append(errs, stopService(render.EtcdService, render.EtcdUID), stopService(render.ContainerdService, 0), stopService(render.KubePrismService, 0))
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
	intent, _ := intentEntry.Load(n.Store) // One that cannot be read cannot go on.
	return intent != nil && intent.Action == resources.Reset
}

// Wipe is the end of a reset, for a node that has been halted.
func (n *Node) Wipe() error { return n.wipe(resources.Lifecycle{}, zap.NewNop()) }
