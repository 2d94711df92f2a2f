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
	// startingProbe is the probe timeout for a starting process, which may accept a connection and
	// not answer.
	startingProbe = time.Second
)

// check probes the service, often while it is starting or unhealthy and seldom once it is healthy.
// The probe runs in a goroutine, so that a service that hangs does not delay its own rollback.
func (s *supervisor) check(ctx context.Context, p *reconcile.Pass) {
	// A process that has just started and has no probe result yet counts as starting, not as
	// unhealthy.
	starting := s.status.Healthy == nil && time.Since(s.startedAt) <= probePeriod
	select {
	case err := <-s.probeResult:
		s.probeResult = nil
		s.recordProbe(err, starting)
	default:
	}
	switch {
	case s.probeResult != nil:
	case time.Now().Before(s.probeAt):
		p.At(s.probeAt)
	case starting:
		s.probeResult = s.probe(ctx, startingProbe, p.Wake)
	default:
		s.probeResult = s.probe(ctx, probePeriod, p.Wake)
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
	probeResult := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		probeResult <- reconcile.Recovering(func() error { return s.Probe(ctx) })()
		wake()
	}()
	return probeResult
}

func (s *supervisor) recordProbe(err error, starting bool) {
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
