package change

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/agent/rollout"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// A change is watched for longer than the controller manager takes to mark a silent Node
// NotReady, and than an API server takes to give up on a failed start-up hook.
const watchTime, watchPeriod = 2 * time.Minute, 5 * time.Second

// watch puts a change that has passed on trial again if it shows a late fault, or if its
// effect could not be seen during its trial and now can. It rolls back such an untested
// change as soon as another control plane does.
func (r *runner) watch(ctx context.Context, status rollout.Status) error {
	if len(status.Watched) == 0 {
		<-ctx.Done()
		return nil
	}
	anyTested := slices.ContainsFunc(status.Watched, func(watched rollout.Watched) bool { return !watched.Untested })
	for began := time.Now(); !anyTested || time.Since(began) < watchTime; {
		if err := reconcile.Pause(ctx, watchPeriod); err != nil {
			return err
		}
		node := resources.Node(r.view)
		if node == nil {
			continue
		}
		for _, watched := range status.Watched {
			if watched.Untested {
				if shared := r.othersRejection(ctx, watched.Change); shared != nil {
					return r.followRollback(ctx, status, *node, watched, *shared)
				}
			}
			if required, reason := r.review(ctx, *node, watched); reason != "" && ctx.Err() == nil {
				if err := r.changes.Reopen(ctx, status, watched.Part, required); err != nil {
					return err
				}
				return r.event(ctx, resources.ChangeStarted, "trying the last change to "+string(watched.Part)+" again, as "+reason)
			}
		}
	}
	return r.changes.EndWatch(ctx, status)
}

// review returns why a change needs another trial, if it does, and the checks to require in it.
func (r *runner) review(ctx context.Context, node render.Node, watched rollout.Watched) (required []string, reason string) {
	if watched.Untested {
		if !r.checker.canTest(ctx, node, watched.Part) {
			return nil, ""
		}
		return r.requiredLate(node, watched), "its effect can now be seen"
	}

	// So long after a change, only a fault that points to its part is worth a rollback.
	failed, failure := r.checker.firstFailure(ctx, r.checker.required(node, watched.Required), false)
	if failure != nil && slices.Contains(failed.causes, watched.Part) && (failed.late || !failure.CrashedRun.IsZero()) {
		return watched.Required, failure.Cause
	}
	return nil, ""
}

// requiredLate returns the checks for the late trial of an untested change. They include the part's
// own, which may not have passed before the change, for want of what they need.
func (r *runner) requiredLate(node render.Node, watched rollout.Watched) (required []string) {
	for _, c := range r.checker.list(node) {
		if slices.Contains(watched.Required, c.id()) || len(c.causes) > 0 && c.causes[0] == watched.Part {
			required = append(required, c.id())
		}
	}
	return required
}

// followRollback rolls back an untested change for the fault that another control plane has seen.
// As in any rollback, the change returns if the fault stays.
func (r *runner) followRollback(ctx context.Context, status rollout.Status, node render.Node, watched rollout.Watched, shared sharedRejection) error {
	if err := r.changes.RollBack(ctx, status, watched.Part, r.requiredLate(node, watched), shared.Fault); err != nil {
		return err
	}
	return r.event(ctx, resources.ChangeFailed,
		fmt.Sprintf("rolling back the change to %s, as control plane %s does: %s", watched.Change, shared.Node, shared.Fault.Cause))
}
