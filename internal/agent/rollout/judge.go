package rollout

import "time"

// Failure is the first of the required checks that fails at one moment.
type Failure struct {
	Fault
	// Rank is the check's place in the list of checks, in which causes come before their effects.
	Rank int
	// Patience is how long the check may fail in all.
	Patience time.Duration
	// CrashedRun is when the program that has crashed was started, if one has.
	CrashedRun time.Time
	// Underway is set if the check's work has begun and has not failed, as with a pod that is starting.
	Underway bool
}

// Judge decides one phase of a trial from the checks' results over time.
type Judge struct {
	began, last time.Time
	probation   time.Duration
	// steadySince is since when the quick checks have passed, and zero while one fails.
	steadySince time.Time
	// failing has for how long each check has been the first to fail, and failed when it last was.
	failing map[failureKind]time.Duration
	failed  map[int]time.Time
}

// failureKind tells apart the ways in which one check fails, as each has its own patience.
type failureKind struct {
	rank     int
	patience time.Duration
}

// NewJudge returns a judge for which the quick checks must pass for a time of probation.
func NewJudge(now time.Time, probation time.Duration) *Judge {
	return &Judge{began: now, last: now, probation: probation, failing: map[failureKind]time.Duration{}, failed: map[int]time.Time{}}
}

// Steady reports whether the quick checks have passed for long enough. The slow ones,
// which start pods, then decide.
func (j *Judge) Steady(now time.Time) bool {
	return !j.steadySince.IsZero() && now.Sub(j.steadySince) >= j.probation
}

// Pass notes that all quick checks pass.
func (j *Judge) Pass(now time.Time) {
	if j.last = now; j.steadySince.IsZero() {
		j.steadySince = now
	}
}

// Fail notes a failure, and reports whether it is the verdict. Speed is the share of a
// processor that a program could get since the last look: on a busy host, patience runs
// out more slowly.
func (j *Judge) Fail(now time.Time, failure Failure, slowCheck bool, speed float64) bool {
	kind := failureKind{failure.Rank, failure.Patience}
	// A check's time runs from its first failure, and not from the look before that.
	if j.failed[failure.Rank].Equal(j.last) {
		j.failing[kind] += time.Duration(float64(now.Sub(j.last)) * speed)
	}
	j.last, j.failed[failure.Rank] = now, now
	if !slowCheck {
		j.steadySince = time.Time{}
	}

	// A crash is the verdict at once, unless the program started while something that it needs was down.
	conclusive := failure.CrashedRun.After(j.began)
	for rank, at := range j.failed {
		conclusive = conclusive && (rank >= failure.Rank || failure.CrashedRun.After(at))
	}
	return conclusive || j.failing[kind] >= failure.Patience
}
