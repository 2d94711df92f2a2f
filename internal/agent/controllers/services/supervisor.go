// Package services supervises the node's long-running processes: containerd, etcd, the kubelet and
// KubePrism (the local load balancer for the Kubernetes API).
//
// A process that an earlier agent started is adopted, and restarted only if its spec has changed.
// One that exits is started again, with a backoff. An unhealthy one is reported and not killed: a
// restart does not help an etcd that has no quorum.
package services

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/agent/rollout"
	"github.com/tholepin/thole/internal/host/command"
	"github.com/tholepin/thole/internal/host/logfile"
	"github.com/tholepin/thole/internal/host/process"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/resources"
)

const (
	stopGrace = 20 * time.Second
	// steadyAfter is how long a process must run for its crash count and backoff to be reset.
	steadyAfter = 30 * time.Second
	// crashLoop is the number of crashes that count as a crash loop. A single one may be chance.
	crashLoop = 2
)

// Service describes one supervised process.
type Service struct {
	ID string
	// User is the UID that the process runs as.
	User  int
	Probe func(context.Context) error
	// BeforeStart, if set, runs before each start, while the process is not running.
	BeforeStart func(resources.ServiceSpec) error
	// BeforeStop, if set, runs once the status says Stopping, and before the process is signalled.
	BeforeStop func()
	// RestartedBy are the restart requests from other controllers. A request from the API is always
	// honoured.
	RestartedBy []resources.Single[resources.RestartRequest]
	// Log overrides the path of the log file.
	Log string
}

type supervisor struct {
	Service
	disk     *store.Store
	process  *process.Process
	searched bool
	status   resources.ServiceStatus
	// handled has the ID of the last request handled from each of RestartedBy.
	handled map[int]string

	backoff            reconcile.Backoff
	startedAt, startAt time.Time
	// failure is why the last process exited or did not start, and failed is the fingerprint of its
	// spec.
	failure error
	failed  string
	// crashes counts the failures of the current spec, not counting kills by a signal.
	crashes int

	poll    reconcile.Poller
	probeAt time.Time
	// probeResult receives the result of the running probe. It is nil if none is running.
	probeResult chan error
}

// Controller supervises one service.
func Controller(disk *store.Store, service Service) reconcile.Controller {
	if service.Log == "" {
		service.Log = paths.ServiceLog(service.ID)
	}
	s := &supervisor{Service: service, disk: disk, backoff: reconcile.Backoff{First: 250 * time.Millisecond, Longest: 30 * time.Second}}
	s.RestartedBy, s.handled = append(s.RestartedBy, resources.RestartRequests.ID(service.ID)), map[int]string{}
	return reconcile.Controller{
		Name:      service.ID,
		Service:   service.ID,
		Inputs:    []resources.Ref{resources.ServiceSpecs.ID(service.ID), resources.RestartRequests, resources.LegacySpecInUse(service.ID), resources.Intent, resources.Waits},
		Outputs:   resources.ServiceOutputs(service.ID, resources.Diagnostics),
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
		if err := s.stop(p, "Stopping, as it is no longer wanted"); err != nil || spec.Want == resources.Absent {
			return err
		}
		s.record(p, resources.Finished, "Stopped")
	case intent.Halts(s.ID):
		if err := s.stop(p, "Stopping, for the "+string(intent.Action)); err != nil {
			return err
		}
		s.record(p, resources.Finished, "Stopped")
	case spec != nil:
		if err := s.run(p, *spec); err != nil {
			return err
		}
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

// observe adopts a process that an earlier agent started, and notices when the process has exited.
func (s *supervisor) observe(p *reconcile.Pass) error {
	if !s.searched {
		found, err := process.Find(s.ID, s.User)
		if err != nil {
			return err
		}
		if s.searched = true; found != nil {
			s.track(p, found, "Adopted process %d")
		}
	}
	if s.process == nil {
		return nil
	}
	if exit, ended := s.process.Exit(); ended {
		if time.Since(s.startedAt) > steadyAfter {
			s.backoff.Reset()
			s.crashes = 0
		}
		// A kill by a signal comes from outside, so it does not count against the spec.
		if !strings.HasPrefix(exit, "signal") {
			s.crashes++
		}
		s.fail(p, s.process.Fingerprint, fmt.Errorf("%s ended (%s): %s", s.ID, exit, logfile.Cause(s.Log, s.status.LogStart)))
		s.process = nil
	}
	return nil
}

func (s *supervisor) run(p *reconcile.Pass, spec resources.ServiceSpec) error {
	legacy, err := rollout.LegacySpec[resources.ServiceSpec](p, s.disk, s.ID)
	if err != nil {
		return err
	}
	if legacy != nil && legacy.Identity == spec.Identity {
		legacy.SecretsHash, legacy.User = spec.SecretsHash, spec.User
		spec = *legacy
	}
	s.status.Programs = []string{spec.Program}

	for i, source := range s.RestartedBy {
		if request := source.Get(p); request != nil && request.ID != s.handled[i] {
			if err := s.stop(p, "Stopping, as "+request.Reason); err != nil {
				return err
			}
			s.handled[i], s.startAt = request.ID, time.Time{}
		}
	}
	wanted := s.processSpec(spec)
	fingerprint := wanted.Fingerprint()
	if s.process != nil && s.process.Fingerprint == fingerprint {
		return nil
	}
	if err := s.stop(p, "Stopping, as its configuration has changed"); err != nil {
		return err
	}

	if s.failed != fingerprint {
		s.failure, s.failed, s.startAt, s.crashes, s.status.Crash = nil, "", time.Time{}, 0, nil
		s.backoff.Reset()
	}
	if time.Now().After(s.startAt) {
		s.status.Started, s.status.LogStart = time.Now(), logfile.Size(s.Log)
		started, err := s.start(wanted, spec)
		if err == nil {
			s.track(p, started, "Started process %d")
			return nil
		}
		s.crashes++
		s.fail(p, fingerprint, err)
	}
	p.At(s.startAt)
	s.reportFailure(p)
	return nil
}

func (s *supervisor) processSpec(spec resources.ServiceSpec) process.Spec {
	return process.Spec{
		Name: s.ID, Program: spec.Program, Args: spec.Args, User: spec.User, Salt: fmt.Sprint(spec.SecretsHash, spec.Files),
		Env: append([]string{"PATH=" + command.SystemPath}, spec.Env...),
	}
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

func (s *supervisor) track(p *reconcile.Pass, running *process.Process, message string) {
	now := time.Now()
	s.process, s.startedAt, s.probeAt, s.probeResult = running, now, now, nil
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
	if s.crashes >= crashLoop {
		s.status.Crash = &resources.ServiceCrash{Started: s.status.Started, Cause: cause.Error()}
	}
	s.failure, s.failed, s.startAt = cause, fingerprint, time.Now().Add(delay)
	s.record(p, resources.Waiting, fmt.Sprintf("Starting again in %s: %v", delay, cause))
}

func (s *supervisor) stop(p *reconcile.Pass, message string) error {
	if s.process == nil {
		return nil
	}
	s.record(p, resources.Stopping, message)
	if s.BeforeStop != nil {
		s.BeforeStop()
	}
	if err := s.process.Stop(stopGrace); err != nil {
		return fmt.Errorf("stop %s: %w", s.ID, err)
	}
	s.process = nil
	s.record(p, resources.Finished, "Stopped")
	return nil
}

// blocker returns why the service has no spec yet: the Wait of the first controller that prepares
// it.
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
