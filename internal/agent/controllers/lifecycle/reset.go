package lifecycle

import (
	"context"
	"errors"
	"time"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/resources"
)

// leaveCheckLimit is how long a refused reset is retried, so that an etcd member that was down can
// start and find the others.
const leaveCheckLimit = 20 * time.Second

var stepTitles = map[string]string{
	"cordonAndDrainNode": "draining the node",
	"leaveEtcd":          "leaving etcd, if this node is a member",
	"stopAllPods":        "stopping the pods",
	"stopRuntime":        "stopping the services",
}

// ErrAborted is returned for a reset that was cancelled. The cause has been passed to OnError.
var ErrAborted = errors.New("the node could not leave etcd")

// ResetAndWait resets the node, and calls progress with each step. The caller must run the
// controllers, and cancel the context when they have stopped. It returns only then, or when the
// reset is refused or aborted.
func (n *Node) ResetAndWait(ctx context.Context, graceful bool, progress func(step string)) error {
	view := resources.View{Source: n.state}
	for deadline := time.Now().Add(leaveCheckLimit); ; {
		err := n.beginReset(ctx, graceful)
		if err == nil {
			break
		}
		if unsafe, _ := errors.AsType[UnsafeResetError](err); errors.Is(unsafe.Cause, resources.ErrSoleMember) || time.Now().After(deadline) || reconcile.Pause(ctx, 250*time.Millisecond) != nil {
			return err
		}
	}
	for reported, blocked := "", ""; reconcile.Pause(ctx, 50*time.Millisecond) == nil; {
		intent := resources.Intent.Get(view)
		if intent == nil && ctx.Err() == nil {
			return ErrAborted
		}
		if intent != nil && intent.Step != reported && stepTitles[intent.Step] != "" {
			reported = intent.Step
			progress(stepTitles[reported])
		}
		if now := n.progress.get(); now != "" && now != blocked {
			blocked = now
			progress("waiting for " + blocked)
		}
	}
	return nil
}

func (n *Node) beginReset(ctx context.Context, graceful bool) error {
	view := resources.View{Source: n.state}
	if resources.Intent.Get(view) != nil {
		return nil
	}
	// Until the membership is published, Begin would assume that the node is not a member, and skip
	// its quorum check.
	if graceful && resources.ControlPlane(view) != nil && resources.EtcdMembership.Get(view) == nil {
		return errors.New("it is not known whether this node is a member of etcd")
	}
	_, err := n.Begin(ctx, resources.Lifecycle{Action: resources.Reset, Graceful: graceful})
	return err
}

// CancelPending drops an action that is under way, so that ResetAndWait can begin. A node that was
// shut down then starts again, which it must do to leave etcd.
func (n *Node) CancelPending() error {
	intent, err := intentEntry.Load(n.Store)
	// A reset that has begun to stop the pods cannot be cancelled.
	if err != nil || intent != nil && intent.Action == resources.Reset && len(intent.Halted) > 0 {
		return err
	}
	return intentEntry.Remove(n.Store)
}
