package services

import (
	"context"
	"errors"
	"time"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/resources"
)

const (
	probePeriod = 5 * time.Second
	// startingProbe bounds the probe of a starting process, whose port may be open and silent.
	startingProbe = time.Second
)

// check probes often while the service is coming up, and seldom once it is well. A probe
// runs beside the pass, so that a service which hangs does not delay its own rollback.
func (s *supervisor) check(ctx context.Context, p *reconcile.Pass) {
	// Until it has answered once, a young process is starting and not unhealthy.
	starting := s.status.Healthy == nil && time.Since(s.startedAt) <= probePeriod
	select {
	case err := <-s.answer:
		s.answer = nil
		s.noteProbe(err, starting)
	default:
	}
	switch {
	case s.answer != nil:
	case time.Now().Before(s.probeAt):
		p.At(s.probeAt)
	case starting:
		s.answer = s.probe(ctx, startingProbe, p.Wake)
	default:
		s.answer = s.probe(ctx, probePeriod, p.Wake)
	}

	switch {
	case s.status.IsHealthy():
	case s.failure != nil:
		s.reportFailure(p)
	case s.status.Healthy == nil:
		p.Unfinished(reconcile.Waiting("%s to start", s.ID))
	default:
		p.Unfinished(errors.New(s.ID + " is not healthy: " + s.status.HealthMessage))
	}
}

func (s *supervisor) reportFailure(p *reconcile.Pass) {
	if p.Unfinished(s.failure); s.crashes >= crashLoop {
		resources.Diagnose(p, s.ID+"-crashed", s.ID+" keeps failing", s.failure)
	}
}

func (s *supervisor) probe(ctx context.Context, limit time.Duration, wake func()) chan error {
	answer := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		answer <- reconcile.Recovering(func() error { return s.Probe(ctx) })()
		wake()
	}()
	return answer
}

func (s *supervisor) noteProbe(err error, starting bool) {
	now := time.Now()
	if err == nil || !starting {
		s.status = s.status.WithHealth(err, now)
	}
	if err == nil {
		s.failure, s.status.Crash, s.probeAt = nil, nil, now.Add(probePeriod)
		s.poll.Reset()
	} else {
		s.probeAt = now.Add(s.poll.Next())
	}
}
