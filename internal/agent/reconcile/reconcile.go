// Package reconcile is the loop that every controller runs in. It is built on COSI, Talos's library
// for typed resources in a shared, watchable state.
//
// A controller is a function that makes its outputs, or the host, match its inputs. One call of it
// is a pass. A pass runs at start, whenever an input changes, and when the last pass asked for it.
// Its return value decides what happens to the outputs:
//
//   - nil: it is done. Outputs that it did not put in this pass are removed.
//   - Waiting: it cannot decide yet. Its outputs stay as they are.
//   - another error: its outputs stay, and it runs again after a backoff.
//
// The last two are published as a Wait resource ("talosctl get waits"), so a controller that is
// stuck always says why. A panic in a pass or in a task counts as an error and is also published as
// a Diagnostic, Talos's resource for a problem that needs an operator. It does not end the agent.
package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cosi-project/runtime/pkg/controller"
	"github.com/cosi-project/runtime/pkg/controller/runtime"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/gen/optional"
	"go.uber.org/zap"

	"github.com/tholepin/thole/internal/resources"
)

// Controller declares a reconcile function and the resources that it reads and writes.
type Controller struct {
	Name    string
	Inputs  []resources.Ref
	Outputs []resources.Ref
	// Reconcile is never called concurrently. Its context lasts as long as the controller does.
	Reconcile func(context.Context, *Pass) error

	// Service names the service whose log explains this controller's waits.
	Service string
	// Incremental controllers remove their outputs themselves, so that a pass
	// costs only as much as what changed.
	Incremental bool
}

// waiting is the error of a controller whose precondition is not met yet. It is not a failure.
type waiting string

func (w waiting) Error() string { return "waiting for " + string(w) }

// Waiting returns an error that reads "waiting for ...". It causes no retry: the controller runs
// again when an input changes or when it asks to.
func Waiting(format string, args ...any) error { return waiting(fmt.Sprintf(format, args...)) }

// IsWaiting reports whether err came from Waiting.
func IsWaiting(err error) bool {
	_, ok := errors.AsType[waiting](err)
	return ok
}

// NewRuntime returns a runtime with the controllers, which must be listed after
// those that they depend on: that is the order of their Waits.
func NewRuntime(st state.State, log *zap.Logger, controllers ...Controller) (*runtime.Runtime, error) {
	rt, err := runtime.NewRuntime(st, log)
	if err != nil {
		return nil, err
	}
	for i, c := range controllers {
		if err := rt.RegisterController(&loop{Controller: c, wait: resources.Waits.ID(fmt.Sprintf("%02d-%s", i+1, c.Name))}); err != nil {
			return nil, fmt.Errorf("register controller %s: %w", c.Name, err)
		}
	}
	return rt, nil
}

// loop adapts a Controller to COSI.
type loop struct {
	Controller
	wait resources.Single[resources.Wait]
}

func (l *loop) Name() string { return l.Controller.Name }

func (l *loop) Inputs() []controller.Input {
	var inputs []controller.Input
	for _, ref := range l.Controller.Inputs {
		ptr := ref.Pointer()
		input := controller.Input{Namespace: ptr.Namespace(), Type: ptr.Type(), Kind: controller.InputWeak}
		if ptr.ID() != "" {
			input.ID = optional.Some(ptr.ID())
		}
		inputs = append(inputs, input)
	}
	return inputs
}

// Outputs declares every output as shared, because several controllers may write one type. COSI
// still lets only its owner change each resource.
func (l *loop) Outputs() []controller.Output {
	var outputs []controller.Output
	seen := map[string]bool{}
	for _, ref := range append([]resources.Ref{l.wait, resources.Diagnostics}, l.Controller.Outputs...) {
		if typ := ref.Pointer().Type(); !seen[typ] {
			seen[typ] = true
			outputs = append(outputs, controller.Output{Type: typ, Kind: controller.OutputShared})
		}
	}
	return outputs
}

func (l *loop) Run(ctx context.Context, rt controller.Runtime, log *zap.Logger) error {
	tasks := newTasks(ctx, rt.QueueReconcile, log)
	defer tasks.stopAll()

	var (
		retry  Backoff
		due    <-chan time.Time
		panics = panicCatcher{log: log}
	)
	for {
		pass := newPass(ctx, rt, log, tasks)
		// Drop a pending event: the pass is about to read the change that it stands for.
		select {
		case <-rt.EventCh():
		default:
		}
		err := panics.catch(func() error { return l.Reconcile(ctx, pass) })
		if ctx.Err() != nil {
			return nil
		}
		complete := err == nil && pass.err == nil
		if complete {
			tasks.stopUnused()
		}
		// A controller may ignore the errors of a task, but not its panic.
		panicked := tasks.panicked()
		if isPanic(err) {
			panicked = err
		}
		l.diagnose(pass, panicked)
		if complete {
			if !l.Incremental {
				pass.removeStaleOutputs(l.Name(), l.Controller.Outputs)
			}
			err = pass.unfinished
		}
		if pass.err != nil {
			err = pass.err
		}
		err = cmp.Or(panicked, err)
		l.publish(pass, err)

		if err != nil && !IsWaiting(err) {
			pass.After(retry.Next())
		} else {
			retry.Reset()
		}
		due = nil
		if pass.again > 0 {
			due = time.After(pass.again)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-rt.EventCh():
		case <-due:
		}
	}
}

// diagnose keeps a Diagnostic for as long as the controller, or one of its tasks, panics.
func (l *loop) diagnose(pass *Pass, panicked error) {
	diagnostic := resources.Diagnostics.ID("controller-" + l.Name() + resources.PanicSuffix)
	if panicked != nil {
		diagnostic.Put(pass, describePanic(l.Name(), panicked))
	} else if diagnostic.Get(pass) != nil {
		diagnostic.Remove(pass)
	}
}

// publish writes the outcome of a pass to the controller's Wait, and logs it if it has changed.
func (l *loop) publish(pass *Pass, err error) {
	previous := l.wait.Get(pass)
	if err == nil {
		if previous != nil {
			l.wait.Remove(pass)
			pass.Log.Info("done")
		}
		return
	}

	wait := resources.Wait{Reason: err.Error(), Failing: !IsWaiting(err), Service: l.Service}
	if previous != nil && *previous == wait {
		return
	}
	l.wait.Put(pass, wait)
	if wait.Failing {
		pass.Log.Warn(wait.Reason)
	} else {
		pass.Log.Info(wait.Reason)
	}
}
