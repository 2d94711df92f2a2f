package reconcile

import (
	"cmp"
	"context"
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

// Poller yields the delays between polls of a condition: 50 ms at first, then a hundredth of the
// time waited so far, up to 2 s.
type Poller struct{ since time.Time }

// Next returns the delay before the next poll.
func (p *Poller) Next() time.Duration {
	if p.since.IsZero() {
		p.since = time.Now()
	}
	return min(max(time.Since(p.since)/100, 50*time.Millisecond), 2*time.Second)
}

// Reset starts again from the shortest delay.
func (p *Poller) Reset() { p.since = time.Time{} }

// Pause waits for a time, and returns an error if the context ends first.
func Pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
