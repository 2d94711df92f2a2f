package change

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.uber.org/zap"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/agent/rollout"
	"github.com/tholepin/thole/internal/resources"
)

const (
	pollInterval = 300 * time.Millisecond
	// minHealthy is how long the quick checks must pass. It also covers the moment before the
	// controllers have acted on the change.
	minHealthy = 2 * time.Second
	// maxDoublings bounds how often the grace periods double for a change that is applied again and again.
	maxDoublings = 2
	// unlikelyFactor multiplies a check's grace period in the trial of a part that is not among its likely causes.
	unlikelyFactor  = 4
	minRecoveryTime = time.Minute
)

// longMinHealthy are for changes whose effect takes a known time to show.
var longMinHealthy = map[rollout.Part]time.Duration{
	// The kubelet looks for pressure, and reports its status, every ten seconds.
	rollout.Kubelet: 11 * time.Second,
	// These reach the cluster as objects, and take effect through its controllers.
	rollout.Proxy: 4 * time.Second, rollout.CoreDNS: 4 * time.Second, rollout.Manifests: 4 * time.Second,
}

// observe runs the checks until one phase of a trial has passed or failed, and reports that to the rollout.
func (r *runner) observe(ctx context.Context, trial rollout.Trial) error {
	// After a restart of the agent, or for a change that is tried late, the turn is not waited for.
	r.turn.keep(ctx, r.view)
	defer r.checker.cleanUp(ctx)

	node, least := r.node(trial.After), minHealthy
	if trial.Phase != rollout.Trying {
		node = r.node(trial.Before)
	} else if !trial.Final {
		for _, part := range trial.Parts {
			least = max(least, longMinHealthy[part])
		}
	}
	// A trial that the agent finds as it starts may have been cut off by a boot.
	checks, resumed := r.checker.required(node, trial.Required), trial.Number == r.inherited

	for monitor := rollout.NewMonitor(time.Now(), least); ; {
		steady := monitor.Steady(time.Now())
		failed, failure := r.checker.firstFailure(ctx, checks, steady)
		switch {
		case ctx.Err() != nil:
			return nil
		case hasServed(trial, checks, failed):
			return r.changes.Commit(ctx, trial)
		case failure == nil && steady:
			return r.conclude(ctx, trial)
		case failure == nil:
			monitor.Pass(time.Now())
		case !monitor.Fail(time.Now(), adjustGrace(*failure, *failed, trial, resumed), failed.slow, hostSpeed()):
			r.clearAlarm(ctx, trial, *failure)
		case trial.Phase != rollout.Trying && slices.Index(trial.Required, failure.Check) > slices.Index(trial.Required, trial.Fault.Check):
			// The check that the change broke passes again, so this is another fault.
			return r.conclude(ctx, trial)
		default:
			return r.fail(ctx, trial, r.checker.explain(ctx, node, *failed, *failure, trial.Parts))
		}
		r.progress.set(trialProgress(trial, failed))
		if reconcile.Pause(ctx, pollInterval) != nil {
			return nil
		}
		if current := r.changes.Status().Trial; current == nil || current.Number != trial.Number {
			return nil
		}
	}
}

// adjustGrace sets how long a failure may last in one phase of a trial.
func adjustGrace(failure rollout.Failure, failed check, trial rollout.Trial, resumed bool) rollout.Failure {
	switch {
	case trial.Phase != rollout.Trying:
		// A change is made again if the fault outlasts its rollback, so the node gets ample time to recover.
		failure.Grace = max(2*failed.grace, minRecoveryTime)
		if !trial.Widens {
			failure.CrashedRun = time.Time{}
		}
		return failure
	case trial.Final:
	case !slices.ContainsFunc(trial.Parts, func(part rollout.Part) bool { return slices.Contains(failed.causes, part) }):
		failure.Grace *= unlikelyFactor
	}
	failure.Grace <<= min(trial.Attempts, maxDoublings)
	if resumed {
		failure.Grace += startTime
	}
	return failure
}

// clearAlarm ends etcd's NOSPACE alarm, which a quota that was too small raises, and which outlasts the rollback.
func (r *runner) clearAlarm(ctx context.Context, trial rollout.Trial, failure rollout.Failure) {
	if trial.Phase != rollout.Trying && slices.Contains(trial.Parts, rollout.Etcd) && strings.Contains(failure.Cause, rpctypes.ErrNoSpace.Error()) {
		if err := disarmNoSpace(ctx, r.view); err != nil {
			r.log.Warn("end etcd's NOSPACE alarm", zap.Error(err))
		}
	}
}

func trialProgress(trial rollout.Trial, failed *check) error {
	subject := "the trial of the change to " + trial.String()
	if trial.Phase != rollout.Trying {
		subject = "the node to recover, now that the change to " + trial.String() + " is rolled back"
	}
	if failed == nil {
		return reconcile.Waiting("%s", subject)
	}
	return reconcile.Waiting("%s; not true yet: %s", subject, failed.name)
}

// hasServed reports whether a program of another minor version has passed its own check.
// It may then have stored what the earlier one cannot read.
func hasServed(trial rollout.Trial, checks []check, failed *check) bool {
	if trial.Final || trial.Phase != rollout.Trying {
		return false
	}
	for _, c := range checks {
		if failed != nil && c.rank >= failed.rank {
			break
		}
		if c.serves != "" && slices.Contains(trial.Parts, c.serves) && trial.ChangesMinorVersion(c.serves) {
			return true
		}
	}
	return false
}

// conclude ends a phase in which all required checks have passed.
func (r *runner) conclude(ctx context.Context, trial rollout.Trial) error {
	r.checker.finish(ctx)
	if trial.Phase != rollout.Trying {
		// etcd may have been down when the rollback began.
		token := r.shareRejection(ctx, trial.Change, trial.Fault)
		if err := r.changes.Reject(ctx, trial, token); err != nil {
			return err
		}
		return r.event(ctx, resources.ChangeRejected, trial.Rollback(trial.Fault.Cause))
	}

	untested := slices.ContainsFunc(trial.Parts, func(part rollout.Part) bool { return !r.checker.canTest(ctx, r.node(trial.After), part) })
	if err := r.changes.Pass(ctx, trial, untested); err != nil {
		return err
	}
	message := "the change to " + trial.String() + " has passed its trial"
	if untested && !trial.Final {
		message += ", and is tried again once its effect can be seen"
	}
	return r.event(ctx, resources.ChangePassed, message)
}

func (r *runner) fail(ctx context.Context, trial rollout.Trial, fault rollout.Fault) error {
	if err := r.changes.Fail(ctx, trial, fault); err != nil {
		return err
	}
	var format string
	switch {
	case trial.Final:
		format = "the change to %s cannot be rolled back, and stays despite this: %s"
	case trial.Phase == rollout.Trying:
		format = "rolling back the change to %s: %s"
		r.shareRejection(ctx, trial.Change, fault)
	default:
		format = "rolling back the change to %s did not end the fault, so the change is not its cause: %s"
		r.withdrawRejection(ctx, trial.Change)
	}
	return r.event(ctx, resources.ChangeFailed, fmt.Sprintf(format, trial.Change, fault.Cause))
}
