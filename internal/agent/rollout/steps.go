package rollout

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/tholepin/thole/internal/config"
)

// ErrOutdated is the answer to a step that was planned before the record last changed.
var ErrOutdated = errors.New("the config has changed meanwhile")

// Status is the state of the rollout at one moment.
type Status struct {
	// Changed is closed when the status is out of date.
	Changed <-chan struct{}
	// Trial is nil unless a change is on trial.
	Trial *Trial
	// Pending are the changes that wait for a trial, each of one part, the oldest first.
	Pending []Step
	// Watched are the changes that have passed their trial, and can still be rolled back.
	Watched []Watched
	// Rejected has the message for each part of the wanted config that does not run.
	Rejected map[Part]string
	// Unsaved is why the record on disk is out of date, if it is.
	Unsaved error
}

// Step is a change between two Models.
type Step struct {
	Change
	Before, After *config.Model
	// Final is set for a change that cannot be rolled back.
	Final bool
	// Attempts counts the earlier rejections of the change, and Overruled is the token of the last.
	Attempts  int
	Overruled string

	// planned is the channel that closes when the step is out of date.
	planned <-chan struct{}
}

// Trial is one phase of the trial of a step.
type Trial struct {
	Step
	// Number differs for each phase of each trial.
	Number   int
	Phase    Phase
	Required []string
	// Fault is why the change was rolled back, in the phases after the first.
	Fault Fault
	// Widens is set if a failure of this phase leads to more being rolled back.
	Widens bool
}

// Watched is a change that has passed its trial.
type Watched struct {
	Part     Part
	Change   Change
	Required []string
	// Untested is set if the trial could not show the change's effect.
	Untested bool
}

// Status returns the state of the rollout, after another attempt to store it if the last one failed.
func (r *Rollout) Status() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.unsaved != nil && r.record.Wanted != "" {
		r.save()
	}
	status := Status{Changed: r.changed, Rejected: map[Part]string{}, Unsaved: r.unsaved}
	if trial := r.record.Trial; trial != nil {
		step := r.step(trial.Before, trial.After)
		step.Final = trial.Final
		status.Trial = &Trial{Step: step, Number: r.record.Trials, Phase: trial.Phase, Required: trial.Required, Fault: trial.Fault}
		status.Trial.Widens = trial.Phase == RolledBack && len(r.record.recentlyChanged()) > 0
	} else {
		for _, part := range r.record.Queue {
			status.Pending = append(status.Pending, r.pending(part))
		}
	}
	for _, part := range Parts {
		if watch, found := r.record.Watched[part]; found {
			step := r.step(map[Part]configID{part: watch.Before}, map[Part]configID{part: r.record.Running[part]})
			status.Watched = append(status.Watched, Watched{Part: part, Change: step.Change, Required: watch.Required, Untested: watch.Untested})
		}
		if r.record.blocks(part, r.digest) {
			status.Rejected[part] = r.record.Rejected[part].Message
		}
	}
	return status
}

// Together returns all pending changes as one step, for changes that are only valid together.
func (r *Rollout) Together() Step {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pending(slices.DeleteFunc(slices.Clone(r.record.Queue), func(part Part) bool {
		_, _, changes := r.record.target(part, r.digest)
		return !changes
	})...)
}

func (r *Rollout) pending(parts ...Part) Step {
	before, after, final := map[Part]configID{}, map[Part]configID{}, false
	for _, part := range parts {
		id, isFinal, _ := r.record.target(part, r.digest)
		before[part], after[part], final = r.record.Running[part], id, final || isFinal
	}
	step := r.step(before, after)
	step.Final = final
	return step
}

func (r *Rollout) step(before, after map[Part]configID) Step {
	step := Step{Change: Change{entries: entries{}}, Before: r.model(before), After: r.model(after), planned: r.changed}
	for _, part := range Parts {
		if id, changes := after[part]; changes {
			step.Parts, step.next = append(step.Parts, part), r.parsed[id].config
			maps.Copy(step.entries, r.parsed[id].entries[part].changedSince(r.parsed[before[part]].entries[part]))
			if rejected := r.record.Rejected[part]; rejected.Digest == r.digest(id, part) {
				step.Attempts, step.Overruled = rejected.Attempts, rejected.Token
			}
		}
	}
	return step
}

// ChangesMinorVersion reports whether a step takes a part's program to another minor version.
func (s Step) ChangesMinorVersion(part Part) bool {
	return minorVersion(s.Before, part) != minorVersion(s.After, part)
}

// Begin makes a change, and starts its trial. Required are the checks that pass without it.
func (r *Rollout) Begin(ctx context.Context, step Step, required []string) error {
	return r.updateIf(ctx, func() bool { return step.planned == r.changed }, func() { r.record.begin(step.Parts, required, r.digest) })
}

// Refuse rejects a change that has not been made. The token is the one that the control planes share, if any.
func (r *Rollout) Refuse(ctx context.Context, step Step, message, token string) error {
	return r.updateIf(ctx, func() bool { return step.planned == r.changed }, func() {
		for _, part := range step.Parts {
			r.record.reject(part, r.record.Wanted, message, token, r.digest)
		}
	})
}

// Pass ends a trial in which the change did no harm.
func (r *Rollout) Pass(ctx context.Context, trial Trial, untested bool) error {
	return r.updateTrial(ctx, trial, func() { r.record.pass(untested) })
}

// Fail rolls a change back, or goes on from a rollback that did not end the fault.
func (r *Rollout) Fail(ctx context.Context, trial Trial, fault Fault) error {
	return r.updateTrial(ctx, trial, func() { r.record.fail(fault) })
}

// Reject ends a trial whose rollback has ended the fault, and rejects the change.
func (r *Rollout) Reject(ctx context.Context, trial Trial, token string) error {
	return r.updateTrial(ctx, trial, func() {
		for part, id := range r.record.Trial.After {
			r.record.reject(part, id, trial.Rollback(trial.Fault.Cause), token, r.digest)
		}
		r.record.Trial = nil
	})
}

// Commit makes the change on trial final.
func (r *Rollout) Commit(ctx context.Context, trial Trial) error {
	return r.updateTrial(ctx, trial, func() { r.record.Trial.Final = true })
}

// Reopen puts a watched change on trial again.
func (r *Rollout) Reopen(ctx context.Context, status Status, part Part, required []string) error {
	return r.updateIf(ctx, func() bool { return status.Changed == r.changed }, func() { r.record.reopen(part, required) })
}

// RollBack rolls a watched change back without another trial, for a fault that was seen elsewhere.
func (r *Rollout) RollBack(ctx context.Context, status Status, part Part, required []string, fault Fault) error {
	return r.updateIf(ctx, func() bool { return status.Changed == r.changed }, func() {
		r.record.reopen(part, required)
		r.record.fail(fault)
	})
}

// EndWatch keeps for good every watched change that has been tested.
func (r *Rollout) EndWatch(ctx context.Context, status Status) error {
	return r.updateIf(ctx, func() bool { return status.Changed == r.changed }, func() {
		maps.DeleteFunc(r.record.Watched, func(_ Part, watch watch) bool { return !watch.Untested })
	})
}

func (r *Rollout) updateTrial(ctx context.Context, trial Trial, transition func()) error {
	return r.updateIf(ctx, func() bool { return r.record.Trial != nil && r.record.Trials == trial.Number }, transition)
}

func (r *Rollout) updateIf(ctx context.Context, current func() bool, transition func()) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !current() {
		return ErrOutdated
	}
	return r.update(context.WithoutCancel(ctx), transition)
}
