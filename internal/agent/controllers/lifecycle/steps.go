package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"go.uber.org/zap"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/host/nft"
	"github.com/tholepin/thole/internal/host/probe"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const (
	// lastStep has the name that talosctl takes for the end of a reset or shutdown.
	lastStep = "stopAllServices"

	podGrace = 30 * time.Second
	// podsLimit is how long pods are tried for, as containerd may be what is broken.
	podsLimit = 2 * time.Minute
	// lastWords lets the last events reach the client, and farewell a discovery
	// service hear that the node is gone.
	lastWords, farewell = time.Second, 3 * time.Second
)

// step is done once its services have stopped, and then its work has returned nil.
type step struct {
	name  string
	halts []string
	work  func(context.Context, *Node, resources.Lifecycle) error
	// mayFail steps are a courtesy: their failure is logged, and the action goes on.
	mayFail bool
}

func stepsOf(intent resources.Lifecycle) []step {
	var steps []step
	if intent.Graceful {
		steps = append(steps, step{name: "cordonAndDrainNode", work: drain, mayFail: true})
	}
	if intent.Graceful && intent.Action == resources.Reset {
		steps = append(steps, step{name: "leaveEtcd", work: leaveEtcd})
	}
	return append(steps,
		step{name: "stopAllPods", halts: []string{render.KubeletService}, work: stopPods, mayFail: true},
		step{name: "stopRuntime", halts: []string{render.EtcdService, render.ContainerdService, render.KubePrismService}, work: dropProxyRules, mayFail: true},
		step{name: lastStep, work: finish})
}

func (s step) take(ctx context.Context, n *Node, intent resources.Lifecycle, log *zap.Logger) error {
	if s.work == nil {
		return nil
	}
	err := s.work(ctx, n, intent)
	if err != nil && s.mayFail && ctx.Err() == nil {
		log.Warn("going on with the "+string(intent.Action), zap.String("step", s.name), zap.Error(err))
		n.report(fmt.Errorf("%s: %w", s.name, err))
		return nil
	}
	return err
}

func leaveEtcd(ctx context.Context, n *Node, _ resources.Lifecycle) error {
	view := resources.View{Source: n.state}
	for resources.ControlPlane(view) != nil && resources.EtcdMembership.Get(view) == nil {
		if err := reconcile.Pause(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
	if !inEtcd(view) {
		return nil
	}
	if err := n.Etcd.Leave(ctx, view); err != nil {
		return abort{fmt.Errorf("leave etcd: %w", err)}
	}
	return nil
}

func stopPods(ctx context.Context, n *Node, intent resources.Lifecycle) error {
	ctx, cancel := context.WithTimeout(ctx, podsLimit)
	defer cancel()
	for {
		err := n.Runtime.StopPods(ctx, nil, podGrace, intent.Action == resources.Reset)
		if err == nil || reconcile.Pause(ctx, 500*time.Millisecond) != nil {
			return err
		}
	}
}

// dropProxyRules does what a boot of the host would. A new kube-proxy trusts the
// chains that it finds, also one that the last had emptied in order to delete it.
func dropProxyRules(_ context.Context, n *Node, _ resources.Lifecycle) error {
	var errs []error
	for _, record := range n.Ledger.Records() {
		if record.Kind == ledger.ForeignTable {
			errs = append(errs, nft.Foreign(record.Name).Remove())
		}
	}
	return errors.Join(errs...)
}

func finish(ctx context.Context, n *Node, intent resources.Lifecycle) error {
	if intent.Action == resources.Shutdown {
		return nil
	}
	delay := lastWords
	if intent.Action == resources.Reset && !intent.KeepConfig {
		delay = farewell
		// The controllers take down what they set up. The rest goes once they have stopped.
		if err := n.DropConfig(ctx); err != nil {
			return err
		}
	}
	if err := reconcile.Pause(ctx, delay); err != nil {
		return err
	}
	if intent.Powercycle && !resources.HostFacts.Get(resources.View{Source: n.state}).SharedKernel {
		return rebootHost(ctx)
	}
	if err := os.RemoveAll(paths.Boot); err != nil {
		return err
	}
	n.Restart()
	return nil
}

func rebootHost(ctx context.Context) error {
	program, err := probe.Program("reboot")
	if err != nil {
		return err
	}
	if output, err := exec.CommandContext(ctx, program).CombinedOutput(); err != nil {
		return fmt.Errorf("reboot the host: %w: %s", err, output)
	}
	return nil
}
