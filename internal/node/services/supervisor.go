// Package services keeps containerd, etcd and the kubelet running as their specs say.
//
// A process that an earlier agent started is adopted, and restarted only if its
// spec differs from the one it was started with. One that ends is started again,
// after a delay that grows while it keeps ending. An unhealthy one is reported
// and not killed: etcd without a quorum is not helped by a restart.
package services

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tholepin/thole/internal/host/logfile"
	"github.com/tholepin/thole/internal/host/process"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/reconcile"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/rollout"
	"github.com/tholepin/thole/internal/store"
)

const (
	probePeriod = 5 * time.Second
	// startingProbe bounds the probe of a starting process, whose port may be open and
	// silent: no request is heard meanwhile.
	startingProbe = time.Second
	stopGrace     = 20 * time.Second
	// steadyAfter is how long a process must have run for its end to be news, and
	// not part of a crash loop.
	steadyAfter = 30 * time.Second
)

// Service is what differs between the services.
type Service struct {
	ID string
	// User is whom it runs as.
	User  int
	Probe func(context.Context) error
	// BeforeStart, if set, runs while the process does not.
	BeforeStart func(resources.ServiceSpec) error
	// BeforeStop, if set, runs once the status says Stopping, and before the process is signalled.
	BeforeStop func()
	// Needs names a service without which this one fails through no fault of its own.
	Needs string
	// HealthNeedsPeers means that only a crash counts against a new spec.
	HealthNeedsPeers bool
	// RestartedBy are the requests that it obeys, besides a client's.
	RestartedBy []resources.Single[resources.RestartRequest]
	// Log is its log file, if not the usual one.
	Log string
}

type supervisor struct {
	Service
	guard    *rollout.Guard[resources.ServiceSpec]
	process  *process.Process
	searched bool
	status   resources.ServiceStatus
	// obeyed has the ID of the last request from each of RestartedBy.
	obeyed map[int]string

	backoff            reconcile.Backoff
	startedAt, startAt time.Time
	// failure is why the last process ended or did not start, and failed its fingerprint.
	failure error
	failed  string
	// crashes counts how often that spec has ended by itself.
	crashes   int
	lastCrash string

	poll    reconcile.Poller
	probeAt time.Time
}

// Controller supervises one service.
func Controller(disk *store.Store, service Service) reconcile.Controller {
	if service.Log == "" {
		service.Log = paths.ServiceLog(service.ID)
	}
	s := &supervisor{Service: service, guard: rollout.New[resources.ServiceSpec](disk, service.ID), backoff: reconcile.Backoff{First: 250 * time.Millisecond, Longest: 30 * time.Second}}
	s.RestartedBy, s.obeyed = append(s.RestartedBy, resources.RestartRequests.ID(service.ID)), map[int]string{}
	inputs := []resources.Ref{resources.ServiceSpecs.ID(service.ID), resources.RestartRequests, resources.Model, resources.Intent, resources.Waits}
	if service.Needs != "" {
		inputs = append(inputs, resources.ServiceStatuses.ID(service.Needs))
	}
	return reconcile.Controller{
		Name:      service.ID,
		Service:   service.ID,
		Inputs:    inputs,
		Outputs:   resources.ServiceOutputs(resources.Diagnostics),
		Reconcile: s.reconcile,
	}
}

func (s *supervisor) reconcile(ctx context.Context, p *reconcile.Pass) error {
	if err := s.observe(p); err != nil {
		return err
	}

	spec := resources.ServiceSpecs.ID(s.ID).Get(p)
	switch intent := resources.Intent.Get(p); {
	case spec != nil && spec.Want != resources.Run:
		s.stop(p, "Stopping, as it is no longer wanted")
		if p.Unfinished(s.guard.Forget()); spec.Want == resources.Absent {
			return nil
		}
		s.record(p, resources.Finished, "Stopped")
	case intent.Halts(s.ID):
		s.stop(p, "Stopping, for the "+string(intent.Action))
		s.record(p, resources.Finished, "Stopped")
	case spec != nil:
		s.run(p, s.choose(p, *spec))
	case s.process == nil:
		s.record(p, resources.Preparing, s.blocker(p))
	}

	if s.process != nil {
		s.check(ctx, p)
		p.Unfinished(s.repairFiles(spec))
	}
	p.Unfinished(logfile.Trim(s.Log))
	resources.PutService(p, s.ID, s.status)
	return nil
}

// observe finds a process of an earlier agent, and notices the end of one.
func (s *supervisor) observe(p *reconcile.Pass) error {
	if !s.searched {
		found, err := process.Find(s.ID, s.User)
		if err != nil {
			return err
		}
		if s.searched = true; found != nil {
			s.follow(p, found, "Adopted process %d")
		}
	}
	if s.process == nil {
		return nil
	}
	if exit, ended := s.process.Exit(); ended {
		if time.Since(s.startedAt) > steadyAfter {
			s.backoff.Reset()
		}
		s.fail(p, s.process.Fingerprint, fmt.Errorf("%s ended (%s): %s", s.ID, exit, logfile.Cause(s.Log)))
		// A signal comes from outside, and says nothing about the spec.
		if strings.HasPrefix(exit, "signal") {
			s.crashes--
		}
		s.process = nil
	}
	return nil
}

func (s *supervisor) run(p *reconcile.Pass, spec resources.ServiceSpec) {
	for i, source := range s.RestartedBy {
		if request := source.Get(p); request != nil && request.ID != s.obeyed[i] {
			s.obeyed[i], s.startAt = request.ID, time.Time{}
			s.stop(p, "Stopping, as "+request.Reason)
		}
	}
	wanted := s.processSpec(spec)
	fingerprint := wanted.Fingerprint()
	if s.process != nil && s.process.Fingerprint == fingerprint {
		return
	}
	s.stop(p, "Stopping, as its configuration has changed")

	if s.failed != fingerprint {
		s.failure, s.failed, s.startAt, s.crashes = nil, "", time.Time{}, 0
		s.backoff.Reset()
	}
	if time.Now().After(s.startAt) {
		started, err := s.start(wanted, spec)
		if err == nil {
			s.follow(p, started, "Started process %d")
			return
		}
		s.fail(p, fingerprint, err)
	}
	p.At(s.startAt)
	s.reportFailure(p)
}

func (s *supervisor) start(wanted process.Spec, spec resources.ServiceSpec) (*process.Process, error) {
	if err := writeFiles(spec); err != nil {
		return nil, fmt.Errorf("prepare %s: %w", s.ID, err)
	}
	if s.BeforeStart != nil {
		if err := s.BeforeStart(spec); err != nil {
			return nil, fmt.Errorf("prepare %s: %w", s.ID, err)
		}
	}
	output, err := logfile.Append(s.Log)
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", s.ID, err)
	}
	defer output.Close()
	return process.Start(wanted, output)
}

func (s *supervisor) follow(p *reconcile.Pass, running *process.Process, message string) {
	now := time.Now()
	s.process, s.startedAt, s.probeAt = running, now, now
	s.poll.Reset()
	s.record(p, resources.Running, fmt.Sprintf(message, running.PID))
	wake := p.Wake
	go func() {
		<-running.Done()
		wake()
	}()
}

func (s *supervisor) fail(p *reconcile.Pass, fingerprint string, cause error) {
	delay := s.backoff.Next()
	s.crashes, s.lastCrash = s.crashes+1, cause.Error()
	s.failure, s.failed, s.startAt = cause, fingerprint, time.Now().Add(delay)
	s.record(p, resources.Waiting, fmt.Sprintf("Starting again in %s: %v", delay, cause))
}

func (s *supervisor) stop(p *reconcile.Pass, message string) {
	if s.process == nil {
		return
	}
	s.record(p, resources.Stopping, message)
	if s.BeforeStop != nil {
		s.BeforeStop()
	}
	s.process.Stop(stopGrace)
	s.process = nil
	s.record(p, resources.Finished, "Stopped")
}

// check probes often while the service is coming up, and seldom once it is well.
func (s *supervisor) check(ctx context.Context, p *reconcile.Pass) {
	if time.Now().After(s.probeAt) {
		// Until it has answered once, a young process is starting and not unhealthy.
		starting, limit := s.status.Healthy == nil && time.Since(s.startedAt) <= probePeriod, probePeriod
		if starting {
			limit = startingProbe
		}
		ctx, cancel := context.WithTimeout(ctx, limit)
		err := s.Probe(ctx)
		cancel()
		now := time.Now()
		if err == nil || !starting {
			s.status = s.status.WithHealth(err, now)
		}
		if err == nil {
			s.failure, s.probeAt = nil, now.Add(probePeriod)
			s.poll.Reset()
		} else {
			s.probeAt = now.Add(s.poll.Next())
		}
	}
	p.At(s.probeAt)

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
	if p.Unfinished(s.failure); s.crashes >= crashesToReject {
		resources.Diagnose(p, s.ID+"-crashed", s.ID+" keeps failing", s.failure)
	}
}

// blocker says why the service has no spec.
func (s *supervisor) blocker(r resources.Reader) string {
	for _, wait := range resources.Waits.List(r) {
		if wait.Spec.Service == s.ID && !strings.HasSuffix(wait.ID, "-"+s.ID) {
			return wait.Spec.Reason
		}
	}
	return "waiting for its configuration"
}

func (s *supervisor) record(p *reconcile.Pass, state resources.ServiceState, message string) {
	if state != resources.Preparing && state != s.status.State {
		p.Log.Info(message)
	}
	s.status = s.status.With(state, message, time.Now())
	resources.PutService(p, s.ID, s.status)
}
