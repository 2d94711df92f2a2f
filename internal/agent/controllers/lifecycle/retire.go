package lifecycle

import (
	"context"
	"errors"
	"time"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/resources"
)

// etcdPatience gives a member that was down the time to start and find the others.
const etcdPatience = 20 * time.Second

var stepTitles = map[string]string{
	"cordonAndDrainNode": "draining the node",
	"leaveEtcd":          "leaving etcd, if this node is a member",
	"stopAllPods":        "stopping the pods",
	"stopRuntime":        "stopping the services",
}

// ErrGivenUp ends a reset whose cause of failure went to Trouble.
var ErrGivenUp = errors.New("the node could not leave etcd")

// Retire resets the node, whatever it was doing, and tells of each step. It is
// for a caller who runs the controllers, and returns only once they have stopped
// and the context has ended, or if the reset is refused.
func (n *Node) Retire(ctx context.Context, graceful bool, progress func(step string)) error {
	view := resources.View{Source: n.state}
	for deadline := time.Now().Add(etcdPatience); ; {
		err := n.beginRetiring(ctx, graceful)
		if err == nil {
			break
		}
		if unsafe, _ := errors.AsType[Unsafe](err); errors.Is(unsafe.Cause, resources.ErrSoleMember) || time.Now().After(deadline) || reconcile.Pause(ctx, 250*time.Millisecond) != nil {
			return err
		}
	}
	for told, blocked := "", ""; reconcile.Pause(ctx, 50*time.Millisecond) == nil; {
		intent := resources.Intent.Get(view)
		if intent == nil && ctx.Err() == nil {
			return ErrGivenUp
		}
		if intent != nil && intent.Step != told && stepTitles[intent.Step] != "" {
			told = intent.Step
			progress(stepTitles[told])
		}
		if now := n.progress.get(); now != "" && now != blocked {
			blocked = now
			progress("waiting for " + blocked)
		}
	}
	return nil
}

func (n *Node) beginRetiring(ctx context.Context, graceful bool) error {
	view := resources.View{Source: n.state}
	if resources.Intent.Get(view) != nil {
		return nil
	}
	// Until then, the guard of etcd's quorum would take the node for no member.
	if graceful && resources.ControlPlane(view) != nil && resources.EtcdMembership.Get(view) == nil {
		return errors.New("it is not known whether this node is a member of etcd")
	}
	_, err := n.Begin(ctx, resources.Lifecycle{Action: resources.Reset, Graceful: graceful})
	return err
}

// Overrule drops an action that is under way, so that Retire can begin. A node
// that was shut down then starts, which it must do to leave etcd.
func (n *Node) Overrule() error {
	intent, err := intentEntry.Load(n.Store)
	// There is no way back from a reset that has stopped the pods.
	if err != nil || intent != nil && intent.Action == resources.Reset && len(intent.Halted) > 0 {
		return err
	}
	return intentEntry.Remove(n.Store)
}
