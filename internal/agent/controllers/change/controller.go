// Package change takes a node through the changes in a new config, one part at a time.
//
// A change goes through four steps. The programs that it affects parse their new
// flags while the old ones still run. A control plane waits for its turn. The node's checks
// are run, to learn which of them pass. The change is then made, and stays if those checks
// still pass. The checks act as the node's clients do: they write to etcd, call the API
// server, and start pods.
//
// The package keeps no state that must outlast the agent. The rollout has that, and
// decides what each result leads to.
package change

import (
	"context"
	"sync"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/agent/rollout"
	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/internal/resources"
)

// Controller tries the pending changes, and shows how far it has come and what was rejected.
// The view is of the whole state, as the checks read it outside of any pass.
func Controller(changes *rollout.Rollout, view resources.Reader, containers *cri.Client) reconcile.Controller {
	r := &runner{changes: changes, view: view, checker: &checker{view: view, containers: containers, agentStart: time.Now()}}
	if trial := changes.Status().Trial; trial != nil {
		r.inherited = trial.Number
	}
	return reconcile.Controller{
		Name: resources.ConfigChangeSuffix[1:],
		// The Model is written whenever the rollout's status changes.
		Inputs:  []resources.Ref{resources.Model, resources.Intent},
		Outputs: []resources.Ref{resources.Diagnostics},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			status := changes.Status()
			p.Unfinished(status.Unsaved)
			for part, message := range status.Rejected {
				resources.Diagnostics.ID(string(part)+resources.ChangeRejectedSuffix).Put(p, runtime.DiagnosticSpec{Message: message, Details: []string{
					"the machine config still has this change, and " + string(part) + " runs without any of that config's changes to it",
					"correct or undo the change, or apply the same config again to try it once more",
				}})
			}
			// While the node goes down, its checks would fail whatever the config.
			if resources.Model.Get(p) == nil || resources.Intent.Get(p) != nil {
				return nil
			}

			log, wake := p.Log, p.Wake
			_, err := p.Go(reconcile.Task{Name: "changes", Work: func(ctx context.Context, working func()) error {
				working()
				r.log, r.progress.wake = log, wake
				return r.run(ctx)
			}})
			p.Unfinished(err)
			switch reason := r.progress.get(); {
			case status.Trial == nil && len(status.Pending) == 0:
			case reason != nil:
				p.Unfinished(reason)
			case status.Trial != nil:
				p.Unfinished(reconcile.Waiting("the trial of the change to %s", status.Trial.Change))
			default:
				p.Unfinished(reconcile.Waiting("the trial of the change to %s to begin", status.Pending[0].Change))
			}
			return nil
		},
	}
}

// progress carries the reason for the controller's Wait from the runner to the pass.
type progress struct {
	wake func()

	mu     sync.Mutex
	reason error
}

func (p *progress) set(reason error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reason = reason
	p.wake()
}

func (p *progress) get() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.reason
}
