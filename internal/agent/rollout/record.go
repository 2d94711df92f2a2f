// Package rollout decides which config a node runs while it goes from one config to the next.
//
// A config is divided into parts. The node runs each part from one of the configs that
// it has been given: from the wanted one, unless that part's change is still pending or
// was rejected. Changes are tried one at a time, so that a fault has one possible cause.
// A change's trial is the time in which the node runs it and checks its own health, before
// it keeps the change or rolls it back.
//
//   - Once made, a change is rejected only if a check that passed before it fails with it,
//     and passes again once it is rolled back.
//   - A rejection lasts until that part of the config changes, or the config is applied again.
//   - Keys are never rolled back, nor is a new minor version once it has served clients.
//   - The record is on disk, so a restart of the agent neither forgets a rejection nor ends a trial.
//
// The package runs no check itself: its caller does, and reports the results.
package rollout

import (
	"errors"
	"maps"
	"slices"

	"github.com/tholepin/thole/internal/release"
)

// configID names one of the configs in a record.
type configID string

// record is the stored state of a node's rollout. Its methods are the transitions.
type record struct {
	// Configs has every config that the other fields name.
	Configs map[configID]source `json:"configs"`
	// Stored is the config that outlasts the agent, and Wanted the one to run. They
	// differ while a config is applied in try mode.
	Stored configID `json:"stored"`
	Wanted configID `json:"wanted"`
	// Running says which config each part is taken from.
	Running map[Part]configID `json:"running"`
	// BeforeTry has what a part ran before it was taken from a config in try mode.
	BeforeTry map[Part]configID `json:"beforeTry"`
	// Queue has the parts that differ from the wanted config, the oldest change first.
	Queue    []Part             `json:"queue"`
	Trial    *trial             `json:"trial,omitempty"`
	Watched  map[Part]watch     `json:"watched"`
	Rejected map[Part]rejection `json:"rejected"`
	// Trials counts the trials and their phases, and so gives each a number.
	Trials int `json:"trials"`
}

// source is a config that parts are taken from.
type source struct {
	Text string `json:"text"`
	// Defaults are the images that run where the text names none.
	Defaults release.Defaults `json:"defaults,omitzero"`
	// TryMode is set for a config that is not stored, and must not outlast its timeout.
	TryMode bool `json:"tryMode,omitempty"`
	// Legacy lists the parts that Thole's first release had rolled back. It stored their programs'
	// last good specs and not a config, so they run from those; see legacy.go.
	Legacy []Part `json:"legacy,omitempty"`
}

// Phase is how far a trial has come.
type Phase string

const (
	// Trying runs the change.
	Trying Phase = "trying"
	// RolledBack runs without the change, to see whether that ends the fault.
	RolledBack Phase = "rolled back"
	// Widened also runs without recent changes to the host and the container runtime.
	Widened Phase = "widened"
)

type trial struct {
	Phase  Phase             `json:"phase"`
	Before map[Part]configID `json:"before"`
	After  map[Part]configID `json:"after"`
	// Required are the checks that passed before the change.
	Required []string `json:"required"`
	// Final is set for a change that cannot be rolled back.
	Final bool `json:"final,omitempty"`
	// Fault is why the change was rolled back.
	Fault Fault `json:"fault,omitzero"`
}

// Fault is a check that has failed for good.
type Fault struct {
	Check string `json:"check"`
	Cause string `json:"cause"`
}

// watch is a change that has passed its trial, and may yet prove harmful.
type watch struct {
	Before   configID `json:"before"`
	Required []string `json:"required"`
	// Untested is set if the trial could not show the change's effect, as with a
	// scheduler that was not the leader.
	Untested bool `json:"untested,omitempty"`
}

type rejection struct {
	// Digest identifies the part's content in the config that had the change.
	Digest  string `json:"digest"`
	Message string `json:"message"`
	// Token identifies the rejection among the control planes.
	Token string `json:"token,omitempty"`
	// Attempts counts the rejections of this content.
	Attempts int `json:"attempts"`
	// Retry is set once the config has been applied again.
	Retry bool `json:"retry,omitempty"`
}

// digests returns a digest of a part's content in a config.
type digests func(configID, Part) string

func (d digests) same(part Part, a, b configID) bool { return d(a, part) == d(b, part) }

func newRecord() record {
	return record{
		Configs: map[configID]source{}, Running: map[Part]configID{}, BeforeTry: map[Part]configID{},
		Watched: map[Part]watch{}, Rejected: map[Part]rejection{},
	}
}

// Validate implements store.Validator.
func (r *record) Validate() error {
	if r.BeforeTry == nil || r.Watched == nil || r.Rejected == nil || len(r.Running) < len(Parts) {
		return errors.New("it lacks a field")
	}
	for _, id := range r.named() {
		if r.Configs[id].Text == "" {
			return errors.New("it lacks a config")
		}
	}
	return nil
}

// named returns the configs that are in use.
func (r *record) named() []configID {
	ids := slices.AppendSeq(slices.AppendSeq([]configID{r.Stored, r.Wanted}, maps.Values(r.Running)), maps.Values(r.BeforeTry))
	for _, watch := range r.Watched {
		ids = append(ids, watch.Before)
	}
	if r.Trial != nil {
		ids = slices.AppendSeq(slices.AppendSeq(ids, maps.Values(r.Trial.Before)), maps.Values(r.Trial.After))
	}
	return ids
}

// adopt runs a config with no trial, but for the parts of it that have been rejected.
func (r *record) adopt(id configID, d digests) {
	if r.Trial != nil && !r.Trial.Final {
		maps.Copy(r.Running, r.Trial.Before)
	}
	r.Wanted, r.Trial = id, nil
	for _, part := range Parts {
		if r.Rejected[part].Digest != d(id, part) {
			r.noteBeforeTry(part, id)
			r.Running[part] = id
		}
	}
	clear(r.Watched)
}

// want makes a config the wanted one. With retry, rejected changes are tried again.
func (r *record) want(id configID, retry bool, d digests) {
	r.Wanted = id
	for part, rejected := range r.Rejected {
		rejected.Retry = rejected.Retry || retry
		r.Rejected[part] = rejected
	}
	if r.Trial == nil || r.Trial.Phase != Trying || r.Trial.Final {
		return
	}
	for part, before := range r.Trial.Before {
		if !d.same(part, before, id) {
			return
		}
	}
	// The change on trial has been undone. The trial lasts until the programs are back.
	r.run(&trial{Phase: Trying, Before: r.Trial.After, After: r.Trial.Before, Required: r.Trial.Required, Final: true})
}

// target returns the config that a part is to be taken from next, if it is to change.
func (r *record) target(part Part, d digests) (id configID, final, changes bool) {
	running := r.Running[part]
	if d.same(part, running, r.Wanted) {
		return "", false, false
	}
	beforeTry, inTry := r.BeforeTry[part]
	switch blocked := r.blocks(part, d); {
	case inTry && (blocked || d.same(part, beforeTry, r.Wanted)):
		// Try mode promises a return to the earlier config, whatever the checks say.
		return beforeTry, true, !blocked || !r.Configs[r.Wanted].TryMode
	case blocked:
		return "", false, false
	default:
		return r.Wanted, part == Keys, true
	}
}

// blocks reports whether the wanted content of a part has been rejected.
func (r *record) blocks(part Part, d digests) bool {
	rejected, found := r.Rejected[part]
	return found && !rejected.Retry && rejected.Digest == d(r.Wanted, part)
}

func (r *record) noteBeforeTry(part Part, next configID) {
	if running, runs := r.Running[part]; runs && r.Configs[next].TryMode && !r.Configs[running].TryMode {
		r.BeforeTry[part] = running
	}
}

// run starts a phase of a trial.
func (r *record) run(next *trial) {
	r.Trial, r.Trials = next, r.Trials+1
	sources := next.Before
	if next.Phase == Trying {
		sources = next.After
	}
	maps.Copy(r.Running, sources)
}

// begin starts the trial of the pending changes to some parts.
func (r *record) begin(parts []Part, required []string, d digests) {
	next := &trial{Phase: Trying, Before: map[Part]configID{}, After: map[Part]configID{}, Required: required}
	for _, part := range parts {
		id, final, _ := r.target(part, d)
		r.noteBeforeTry(part, id)
		next.Before[part], next.After[part], next.Final = r.Running[part], id, next.Final || final
	}
	r.run(next)
}

// reopen puts a watched change on trial again.
func (r *record) reopen(part Part, required []string) {
	before := r.Watched[part].Before
	delete(r.Watched, part)
	r.run(&trial{Phase: Trying, Before: map[Part]configID{part: before}, After: map[Part]configID{part: r.Running[part]}, Required: required})
}

// pass ends a trial in which the change did no harm.
func (r *record) pass(untested bool) {
	for part, before := range r.Trial.Before {
		earlier, watched := r.Watched[part]
		delete(r.Watched, part)
		if r.Trial.Final {
			continue
		}
		if watched && earlier.Untested {
			before = earlier.Before
		}
		r.Watched[part] = watch{Before: before, Required: r.Trial.Required, Untested: untested}
	}
	r.Trial = nil
}

// fail moves a trial on after a check has failed.
//
// If the fault outlasts the rollback, the trial is given up. The change is then
// pending again, and its next trial does not require the check that fails without it.
func (r *record) fail(fault Fault) {
	current := *r.Trial
	recent := r.recentlyChanged()
	switch {
	case current.Final:
		r.pass(false)
	case current.Phase == Trying:
		current.Phase, current.Fault = RolledBack, fault
		r.run(&current)
	case current.Phase == RolledBack && len(recent) > 0:
		widened := &trial{Phase: Widened, Before: map[Part]configID{}, After: map[Part]configID{}, Required: current.Required, Fault: current.Fault}
		for _, part := range recent {
			widened.Before[part], widened.After[part] = r.Watched[part].Before, r.Running[part]
			delete(r.Watched, part)
		}
		r.run(widened)
	default:
		r.Trial = nil
	}
}

// recentlyChanged returns the parts besides those on trial whose changes may show only now.
func (r *record) recentlyChanged() []Part {
	return slices.DeleteFunc(slices.Clone(delayedParts), func(part Part) bool {
		_, watched := r.Watched[part]
		_, onTrial := r.Trial.Before[part]
		return !watched || onTrial
	})
}

// reject notes that a part's content in a config must not run.
func (r *record) reject(part Part, id configID, message, token string, d digests) {
	next := rejection{Digest: d(id, part), Message: message, Token: token, Attempts: 1}
	if earlier := r.Rejected[part]; earlier.Digest == next.Digest {
		next.Attempts += earlier.Attempts
	}
	r.Rejected[part] = next
}

// tidy restores the record's invariants after a transition.
func (r *record) tidy(d digests) {
	for _, part := range Parts {
		if !r.Configs[r.Wanted].TryMode && d.same(part, r.Running[part], r.Wanted) {
			r.Running[part] = r.Wanted
		}
		if r.Trial == nil && !r.Configs[r.Running[part]].TryMode {
			delete(r.BeforeTry, part)
		}
		// A rejection of the stored config must still apply when try mode ends.
		rejected := r.Rejected[part].Digest
		if rejected != d(r.Wanted, part) && rejected != d(r.Stored, part) || r.Trial == nil && rejected == d(r.Running[part], part) {
			delete(r.Rejected, part)
		}
		_, _, changes := r.target(part, d)
		if queued := slices.Contains(r.Queue, part); changes && !queued {
			r.Queue = append(r.Queue, part)
		} else if !changes && r.Trial == nil {
			r.Queue = slices.DeleteFunc(r.Queue, func(other Part) bool { return other == part })
		}
	}
	named := r.named()
	maps.DeleteFunc(r.Configs, func(id configID, _ source) bool { return !slices.Contains(named, id) })
}
