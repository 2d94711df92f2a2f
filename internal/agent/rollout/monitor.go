package rollout

import "time"

// Failure is the first of the required checks that fails at one moment.
type Failure struct {
	Fault
	// Rank is the check's place in the list of checks, in which causes come before their effects.
	Rank int
	// Grace is how long the check may fail in all, before the phase fails.
	Grace time.Duration
	// CrashedRun is when the program that has crashed was started, if one has.
	CrashedRun time.Time
	// Underway is set if the check's work has begun and has not failed, as with a pod that is starting.
	Underway bool
}

// Monitor decides from the checks' results over time whether one phase of a trial passes or fails.
type Monitor struct {
	began, last time.Time
	minHealthy  time.Duration
	// steadySince is since when the quick checks have passed, and zero while one fails.
	steadySince time.Time
	// failing has for how long each check has been the first to fail, and failed when it last was.
	failing map[failureKind]time.Duration
	failed  map[int]time.Time
}

// failureKind tells apart the ways in which one check fails, as each has its own grace period.
type failureKind struct {
	rank  int
	grace time.Duration
}

// NewMonitor returns a monitor for a phase in which the quick checks must pass for minHealthy on end.
func NewMonitor(now time.Time, minHealthy time.Duration) *Monitor {
	return &Monitor{began: now, last: now, minHealthy: minHealthy, failing: map[failureKind]time.Duration{}, failed: map[int]time.Time{}}
}

// Steady reports whether the quick checks have passed for long enough. The slow ones,
// which start pods, then decide.
func (m *Monitor) Steady(now time.Time) bool {
	return !m.steadySince.IsZero() && now.Sub(m.steadySince) >= m.minHealthy
}

// Pass notes that all quick checks pass.
func (m *Monitor) Pass(now time.Time) {
	if m.last = now; m.steadySince.IsZero() {
		m.steadySince = now
	}
}

// Fail notes a failure, and reports whether the phase has failed. Speed is the share of a
// processor that a program could get since the last poll: on a busy host, the grace period
// runs out more slowly.
func (m *Monitor) Fail(now time.Time, failure Failure, slowCheck bool, speed float64) bool {
	kind := failureKind{failure.Rank, failure.Grace}
	// A check's time runs from its first failure, and not from the poll before that.
	if m.failed[failure.Rank].Equal(m.last) {
		m.failing[kind] += time.Duration(float64(now.Sub(m.last)) * speed)
	}
	m.last, m.failed[failure.Rank] = now, now
	if !slowCheck {
		m.steadySince = time.Time{}
	}

	// A crash fails the phase at once, unless the program started while something that it needs was down.
	conclusive := failure.CrashedRun.After(m.began)
	for rank, at := range m.failed {
		conclusive = conclusive && (rank >= failure.Rank || failure.CrashedRun.After(at))
	}
	return conclusive || m.failing[kind] >= failure.Grace
}
