// Package lifecycle reboots, shuts down and resets the node.
//
// Each action is a list of steps. The action and its current step are stored on disk, as the
// intent. Every step is idempotent, so an agent that is killed resumes where it was.
//
// The host may have other users, so nothing here powers it off or wipes a disk, and only "reboot
// --mode powercycle" reboots it. An ordinary reboot stops the pods and services, and restarts the
// agent with a new boot ID.
package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/google/uuid"
	"go.uber.org/zap"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/resources"
)

const intentEntry store.Mirrored[resources.Lifecycle] = "intent"

// Etcd is what a reset needs of this node's etcd membership.
type Etcd interface {
	CanLeave(context.Context, resources.Reader) error
	Leave(context.Context, resources.Reader) error
	Forget() error
}

// Runtime is what an action needs of the container runtime.
type Runtime interface {
	StopPods(ctx context.Context, labels map[string]string, grace time.Duration, remove bool) error
}

// Node is what the steps act on.
type Node struct {
	Store   *store.Store
	Host    Host
	Runtime Runtime
	Cluster Cluster
	Etcd    Etcd
	// DropConfig removes the machine config from the state and the disk.
	DropConfig func(context.Context) error
	// Restart restarts the agent.
	Restart func()
	// PurgeMore, if set, is a part of a purge.
	PurgeMore func() error
	// AfterReset, if set, is called once the config is gone, with the reason why data of the cluster is left, if any is.
	AfterReset func(leftovers error) error
	// OnError, if set, is called with the error of each step that fails.
	OnError func(error)

	// root is the folder that stands for "/" in a test, and otherwise empty.
	root string

	mu    sync.Mutex
	state state.State
	boot  string
	// progress is what the current step waits for.
	progress progress
}

func (n *Node) report(err error) {
	if n.OnError != nil {
		n.OnError(err)
	}
}

// Resume finishes the action for which the agent was restarted. Call it before anything else reads
// the store.
func (n *Node) Resume(log *zap.Logger) error {
	intent, err := intentEntry.Load(n.Store)
	if err != nil {
		return err
	}
	if intent != nil && intent.Action == resources.Reset && intent.Step == lastStep {
		if err := n.wipe(*intent, log); err != nil {
			return fmt.Errorf("finish the reset: %w", err)
		}
		intent = nil
	}
	if n.boot, err = bootID(n.root + paths.Boot); err != nil {
		return fmt.Errorf("record the boot: %w", err)
	}
	if intent != nil && intent.Action != resources.Reset && intent.Boot != n.boot {
		return intentEntry.Remove(n.Store)
	}
	return nil
}

// Seed puts the boot ID, and any action that is under way, in the state.
func (n *Node) Seed(ctx context.Context, st state.State) error {
	n.state = st
	intent, err := intentEntry.Load(n.Store)
	if intent != nil {
		err = st.Create(ctx, resources.Intent.New(*intent))
	}
	return errors.Join(err, st.Create(ctx, resources.Boot.New(resources.BootID{ID: n.boot})))
}

// Begin records an action for the controller to carry out, and returns the actor ID that its events
// will have.
func (n *Node) Begin(ctx context.Context, intent resources.Lifecycle) (string, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	view := resources.View{Source: n.state}

	if current := resources.Intent.Get(view); current != nil {
		if current.Action != resources.Shutdown || current.Step != lastStep {
			return "", fmt.Errorf("a %s is under way, at step %s", current.Action, current.Step)
		}
		if intent.Action == resources.Reset && intent.Graceful {
			return "", errors.New("the node is shut down; reboot it first, or reset it with --graceful=false")
		}
	}
	if intent.Action == resources.Reset && intent.Graceful && inEtcd(view) {
		if err := n.Etcd.CanLeave(ctx, view); err != nil {
			return "", UnsafeResetError{Cause: err}
		}
	}
	intent.Actor, intent.Boot = uuid.NewString(), n.boot
	return intent.Actor, n.enter(context.WithoutCancel(ctx), intent, stepsOf(intent)[0])
}

// UnsafeResetError refuses a graceful reset because the node cannot safely leave etcd.
type UnsafeResetError struct{ Cause error }

func (u UnsafeResetError) Error() string {
	return u.Cause.Error() + "; to reset the node all the same, use --graceful=false"
}

func inEtcd(r resources.Reader) bool {
	membership := resources.EtcdMembership.Get(r)
	return membership != nil && membership.Origin != nil && !membership.Left
}

func (n *Node) enter(ctx context.Context, intent resources.Lifecycle, next step) error {
	intent.Step, intent.Halted = next.name, slices.Concat(intent.Halted, next.halts)
	if err := intentEntry.Save(n.Store, intent); err != nil {
		return fmt.Errorf("record the %s: %w", intent.Action, err)
	}
	return resources.Replace(ctx, n.state, resources.Intent.New(intent))
}

// Controller runs the steps of the action that is under way.
func (n *Node) Controller() reconcile.Controller {
	return reconcile.Controller{
		Name:    "lifecycle",
		Inputs:  []resources.Ref{resources.Intent, resources.ServiceStatuses},
		Outputs: []resources.Ref{resources.Drain},
		Reconcile: func(ctx context.Context, p *reconcile.Pass) error {
			if text := n.progress.get(); text != "" {
				resources.Drain.Put(p, resources.DrainStatus{Reason: "waiting for " + text})
			} else {
				resources.Drain.Remove(p)
			}
			intent := resources.Intent.Get(p)
			if intent == nil {
				return nil
			}
			steps := stepsOf(*intent)
			i := slices.IndexFunc(steps, func(s step) bool { return s.name == intent.Step })
			if i < 0 {
				return fmt.Errorf("resume the %s: it has no step %q", intent.Action, intent.Step)
			}
			for _, service := range intent.Halted {
				if status := resources.ServiceStatuses.ID(service).Get(p); status != nil && status.State != resources.Finished {
					return reconcile.Waiting("%s to stop, for the %s", service, intent.Action)
				}
			}

			done, err := p.Go(reconcile.Task{Name: "step", Key: intent.Actor + intent.Step, Work: func(ctx context.Context, _ func()) error {
				n.progress.begin(p.Wake)
				defer n.progress.set("")
				return steps[i].run(ctx, n, *intent, p.Log)
			}})
			switch failure, aborted := errors.AsType[abort](err); {
			case aborted:
				return n.abortAction(ctx, *intent, failure)
			case !done:
				return reconcile.Until(done, err, n.progress.describe(*intent))
			case i+1 < len(steps):
				return n.enter(ctx, *intent, steps[i+1])
			default:
				return reconcile.Waiting("the node to boot again; 'talosctl reboot' starts one that is shut down")
			}
		},
	}
}

// abort wraps a step's error that cancels the whole action. Other errors are retried.
type abort struct{ error }

func (n *Node) abortAction(ctx context.Context, intent resources.Lifecycle, cause error) error {
	if err := intentEntry.Remove(n.Store); err != nil {
		return err
	}
	n.report(cause)
	intent.Failure = cause.Error()
	return errors.Join(resources.Replace(ctx, n.state, resources.Intent.New(intent)), resources.Delete(ctx, n.state, resources.Intent.Pointer()))
}
