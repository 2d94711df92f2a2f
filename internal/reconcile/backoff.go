package reconcile

import (
	"cmp"
	"time"
)

// Backoff yields delays that double. Its zero value goes from 100 ms to 5 s.
type Backoff struct {
	First, Longest time.Duration

	last time.Duration
}

// Next returns the delay before the next attempt.
func (b *Backoff) Next() time.Duration {
	b.last = min(max(2*b.last, cmp.Or(b.First, 100*time.Millisecond)), cmp.Or(b.Longest, 5*time.Second))
	return b.last
}

// Reset starts again from the first delay.
func (b *Backoff) Reset() { b.last = 0 }

// Poll returns how long to wait before looking again at something that has been
// awaited for the given time: briefly at first, and never a large share of it.
func Poll(awaited time.Duration) time.Duration {
	return min(max(awaited/50, 50*time.Millisecond), 2*time.Second)
}
