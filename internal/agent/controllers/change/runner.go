package change

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/agent/rollout"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// runner carries out the changes. It runs in one task, and only its progress is shared.
type runner struct {
	changes  *rollout.Rollout
	view     resources.Reader
	checker  *checker
	log      *zap.Logger
	progress progress

	// inherited is the number of the trial that was under way when the agent started, if one was.
	inherited int
	turn      turn
	retry     reconcile.Backoff
}

func (r *runner) run(ctx context.Context) error {
	defer func() {
		// A trial goes on when the agent is back, and no other control plane may begin one meanwhile.
		if r.changes.Status().Trial != nil {
			r.turn.stopRenewing()
		} else {
			r.turn.release(ctx)
		}
	}()
	for ctx.Err() == nil {
		status := r.changes.Status()
		var err error
		switch {
		case status.Trial != nil:
			err = r.observe(ctx, *status.Trial)
		case len(status.Pending) > 0:
			r.turn.release(ctx)
			r.progress.set(nil)
			err = untilChanged(ctx, status, func(ctx context.Context) error { return r.beginNext(ctx, status) })
		default:
			r.turn.release(ctx)
			r.progress.set(nil)
			err = untilChanged(ctx, status, func(ctx context.Context) error { return r.watch(ctx, status) })
		}
		if err != nil && !errors.Is(err, rollout.ErrOutdated) {
			return err
		}
	}
	return nil
}

// untilChanged runs work, and interrupts it when the status is out of date.
func untilChanged(ctx context.Context, status rollout.Status, work func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-status.Changed:
			cancel()
		case <-ctx.Done():
		}
	}()
	if err := work(ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// beginNext starts the trial of the first pending change that can be made now, or refuses it.
// A change that cannot be made yet, as for want of an image, delays no other.
func (r *runner) beginNext(ctx context.Context, status rollout.Status) error {
	steps := status.Pending
	var obstacles []error
	for i := 0; i < len(steps); i++ {
		step := steps[i]
		flagError, err := r.preflight(ctx, step)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case flagError != "":
			return r.refuse(ctx, step, step.Refusal(flagError), "")
		case err == nil:
			r.retry.Reset()
			return r.begin(ctx, step)
		}
		obstacles = append(obstacles, fmt.Errorf("the change to %s cannot be made yet: %w", step.Change, err))
		if len(obstacles) == len(status.Pending) && len(steps) > 1 && allInvalid(obstacles) {
			steps = append(steps, r.changes.Together())
		}
	}
	r.progress.set(errors.Join(obstacles...))
	r.retry.First, r.retry.Longest = time.Second, 15*time.Second
	return reconcile.Pause(ctx, r.retry.Next())
}

func (r *runner) begin(ctx context.Context, step rollout.Step) error {
	node := r.node(step.Before)
	if node.ControlPlane != nil {
		if err := r.turn.take(ctx, r.view, func(holder string) {
			r.progress.set(reconcile.Waiting("its turn to change %s: control plane %s is making a change", step.Change, holder))
		}); err != nil {
			return err
		}
		if shared := r.othersRejection(ctx, step.Change); shared != nil && !step.Final && shared.Token != step.Overruled {
			message := fmt.Sprintf("the change to %s was not tried here, as on control plane %s %s", step.Change, shared.Node, step.Rollback(shared.Fault.Cause))
			return r.refuse(ctx, step, message, shared.Token)
		}
		r.withdrawRejection(ctx, step.Change)
	}

	r.progress.set(reconcile.Waiting("the node's checks before the change to %s", step.Change))
	required, failing := r.checker.baseline(ctx, node, step.Final)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err := r.changes.Begin(ctx, step, required); err != nil {
		return err
	}
	message := "trying the change to " + step.String()
	if failing != nil {
		message += fmt.Sprintf("; this fails without it, and will not be blamed on it: %s", failing.Cause)
	}
	return r.event(ctx, resources.ChangeStarted, message)
}

func (r *runner) refuse(ctx context.Context, step rollout.Step, message, token string) error {
	if err := r.changes.Refuse(ctx, step, message, token); err != nil {
		return err
	}
	return r.event(ctx, resources.ChangeRejected, message)
}

func (r *runner) event(ctx context.Context, outcome resources.ConfigOutcome, message string) error {
	if outcome == resources.ChangeRejected || outcome == resources.ChangeFailed {
		r.log.Warn(message)
	} else {
		r.log.Info(message)
	}
	return r.changes.Event(ctx, outcome, message)
}

func (r *runner) node(model *config.Model) render.Node {
	return resources.NodeOf(r.view, model)
}
