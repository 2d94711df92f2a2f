package lifecycle

import (
	"context"
	"fmt"
	"os"
	"time"

	"go.uber.org/zap"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const (
	// lastStep has the name by which talosctl recognises the end of a reset or shutdown.
	lastStep = "stopAllServices"

	podGrace = 30 * time.Second
	// podsLimit bounds the retries to stop the pods, because containerd itself may be broken.
	podsLimit = 2 * time.Minute
	// Before the agent restarts, eventFlushDelay lets the last events reach the client. After a
	// reset, withdrawDelay also lets the node withdraw from the discovery service.
	eventFlushDelay, withdrawDelay = time.Second, 3 * time.Second
)

// step is one stage of an action. It first waits for the services in halts to stop, and then runs
// work.
type step struct {
	name  string
	halts []string
	work  func(context.Context, *Node, resources.Lifecycle) error
	// mayFail marks a best-effort step: its failure is logged, and the action continues.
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

func (s step) run(ctx context.Context, n *Node, intent resources.Lifecycle, log *zap.Logger) error {
	err := s.work(ctx, n, intent)
	if err != nil && s.mayFail && ctx.Err() == nil {
		log.Warn("going on with the "+string(intent.Action), zap.String("step", s.name), zap.Error(err))
		n.report(fmt.Errorf("%s: %w", s.name, err))
		return nil
	}
	return err
}

func drain(ctx context.Context, n *Node, intent resources.Lifecycle) error {
	return n.Cluster.Drain(ctx, resources.View{Source: n.state}, intent, n.progress.set)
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

func dropProxyRules(_ context.Context, n *Node, _ resources.Lifecycle) error {
	return n.Host.DropProxyRules()
}

func finish(ctx context.Context, n *Node, intent resources.Lifecycle) error {
	if intent.Action == resources.Shutdown {
		return nil
	}
	delay := eventFlushDelay
	if intent.Action == resources.Reset && !intent.KeepConfig {
		delay = withdrawDelay
		// Without a config, the controllers undo what they set up. wipe removes the rest after the
		// restart.
		if err := n.DropConfig(ctx); err != nil {
			return err
		}
	}
	if err := reconcile.Pause(ctx, delay); err != nil {
		return err
	}
	if intent.Powercycle && !resources.HostFacts.Get(resources.View{Source: n.state}).SharedKernel {
		return n.Host.Reboot(ctx)
	}
	if err := os.RemoveAll(n.root + paths.Boot); err != nil {
		return err
	}
	n.Restart()
	return nil
}
