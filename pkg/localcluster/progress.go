//go:build linux

package localcluster

import (
	"fmt"
	"time"
)

// EventKind says what happened to a step. More kinds may be added.
type EventKind int

const (
	// StepStarted is the first event of a step. Steps do not overlap.
	StepStarted EventKind = iota + 1
	// StepWaiting carries, in Detail, what the step is now waiting for.
	StepWaiting
	// StepWarning carries, in Detail, something that does not stop the step.
	StepWarning
	// StepDone ends a step that worked.
	StepDone
	// StepFailed ends a step that did not.
	StepFailed
)

// Event is a piece of progress. Its texts are for people, and may change.
type Event struct {
	Kind   EventKind
	Step   string
	Detail string
	// Elapsed is the time since the step started.
	Elapsed time.Duration
}

// progress reports the steps of one operation.
type progress struct {
	report  func(Event)
	current string
	started time.Time
}

// step runs f as a step. Its name is also the context of its error.
func (p *progress) step(name string, f func() error) error {
	p.current, p.started = name, time.Now()
	p.emit(StepStarted, "")
	if err := f(); err != nil {
		p.emit(StepFailed, "")
		return fmt.Errorf("%s: %w", name, err)
	}
	p.emit(StepDone, "")
	return nil
}

func (p *progress) emit(kind EventKind, detail string) {
	if p.report != nil {
		p.report(Event{Kind: kind, Step: p.current, Detail: detail, Elapsed: time.Since(p.started)})
	}
}

// waiting reports what the current step waits for.
func (p *progress) waiting(what string) { p.emit(StepWaiting, "waiting for "+what) }
