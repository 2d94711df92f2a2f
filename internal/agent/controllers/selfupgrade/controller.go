package selfupgrade

import (
	"context"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/resources"
)

// Timing has the periods of a trial.
type Timing struct {
	// Flush lets the reply and the last events reach the client before the agent restarts.
	Flush time.Duration
	// Steady is how long the checks must keep passing. A new agent first adopts what runs, and
	// may only then restart it with other flags.
	Steady time.Duration
	Poll   time.Duration
}

// DefaultTiming is that of a real node.
var DefaultTiming = Timing{Flush: time.Second, Steady: 15 * time.Second, Poll: time.Second}

// Controller restarts the agent for a trial, and passes the trial of the release that it is part of.
func (u *Upgrader) Controller(timing Timing) reconcile.Controller {
	return reconcile.Controller{
		Name:   "thole-upgrade",
		Inputs: []resources.Ref{resources.Release},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			switch status, log := resources.Release.Get(p), p.Log; {
			case status == nil:
				return nil
			case status.Restarting:
				_, _ = p.Go(reconcile.Task{Name: "restart", Work: func(ctx context.Context, _ func()) error { // It fails only when the agent stops.
					defer u.Restart()
					return reconcile.Pause(ctx, timing.Flush)
				}})
				return reconcile.Waiting("the agent to restart as another release")
			case status.OnTrial:
				_, err := p.Go(reconcile.Task{Name: "trial", Work: func(ctx context.Context, _ func()) error { return u.runTrial(ctx, timing, log) }})
				return reconcile.Until(false, err, status.Waiting())
			default:
				return u.prune()
			}
		},
	}
}

// runTrial returns when the trial has passed. If it never does, the watchdog ends this agent.
func (u *Upgrader) runTrial(ctx context.Context, timing Timing, log *zap.Logger) error {
	begun := u.current().Trial
	if begun == nil {
		return nil
	}
	// A rollback may end the trial at any time.
	edit := func(change func(record) record) error {
		return u.change(ctx, false, func(r record) record {
			if r.Trial == nil {
				return r
			}
			return change(r)
		})
	}
	for reported, since := "", time.Now(); ; {
		started := time.Now()
		fault := u.firstFault(ctx, begun.Checks)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case fault == "" && started.Sub(since) >= timing.Steady:
			log.Info("this release has passed its trial")
			err := edit(record.passed)
			if err == nil {
				stopWatchdog(begun)
			}
			return err
		case fault != "":
			since = time.Now()
		}
		if fault != reported {
			reported = fault
			if err := edit(func(r record) record {
				noted := *r.Trial
				noted.Fault, r.Trial = fault, &noted
				return r
			}); err != nil {
				return err
			}
		}
		if err := reconcile.Pause(ctx, timing.Poll); err != nil {
			return err
		}
	}
}

// firstFault adds to the node's checks those of the agent itself: without its API nobody could
// ask for a rollback.
func (u *Upgrader) firstFault(ctx context.Context, checks []string) string {
	view := resources.View{Source: u.state}
	if api := resources.Services.ID("apid").Get(view); api == nil || !api.Healthy {
		return "the Talos API is not served"
	}
	for _, diagnostic := range resources.Diagnostics.List(view) {
		if strings.HasSuffix(diagnostic.ID, resources.PanicSuffix) {
			return diagnostic.Spec.Message
		}
	}
	return u.Checks.FirstFault(ctx, checks)
}
