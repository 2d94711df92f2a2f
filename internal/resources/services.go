package resources

import (
	"slices"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/v1alpha1"

	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/internal/render"
)

// AgentService is the service name of the agent itself. Talos calls its own agent machined.
const AgentService = "machined"

const keptServiceEvents = 64

// RunService returns the spec that runs a rendered service with a program, and the
// service's secrets. Those are left out of the spec, so the caller must write them
// now.
func RunService(program, identity string, service render.Service) (ServiceSpec, hostspec.FileSet) {
	spec := ServiceSpec{
		Want: Run, Program: program, Image: service.Image, Args: service.Args, Env: service.Env,
		User: service.Files.Owner, Files: map[string]string{}, Identity: identity,
	}
	secrets := service.Files
	secrets.Files = nil
	for _, file := range service.Files.Files {
		if file.Secret {
			secrets.Files = append(secrets.Files, file)
		} else {
			spec.Files[file.Path] = string(file.Content)
		}
	}
	spec.SecretsHash = hostspec.HashFiles(secrets.Files)
	return spec, secrets
}

// HealthySince reports whether a service has been healthy all the time since then.
func (s *ServiceStatus) HealthySince(then time.Time) bool {
	return s.IsHealthy() && !s.HealthChanged.After(then)
}

// IsHealthy reports whether a service runs and passed its last probe.
func (s *ServiceStatus) IsHealthy() bool {
	return s != nil && s.State == Running && s.Healthy != nil && *s.Healthy
}

// With returns the status after an event. An event that repeats the last one is dropped.
func (s ServiceStatus) With(state ServiceState, message string, now time.Time) ServiceStatus {
	if n := len(s.Events); n > 0 && s.Events[n-1].State == state && s.Events[n-1].Message == message {
		return s
	}
	if s.State != state {
		s.State, s.Healthy, s.HealthMessage = state, nil, ""
	}
	s.Events = slices.Concat(s.Events[max(len(s.Events)+1-keptServiceEvents, 0):], []ServiceEvent{{Time: now, State: state, Message: message}})
	return s
}

// WithHealth returns the status after a probe.
func (s ServiceStatus) WithHealth(err error, now time.Time) ServiceStatus {
	healthy := err == nil
	changed := s.Healthy == nil || *s.Healthy != healthy
	s.Healthy, s.HealthMessage = &healthy, ""
	event := "Health check passed"
	if err != nil {
		s.HealthMessage, event = err.Error(), "Health check failed: "+err.Error()
	}
	if !changed {
		return s
	}
	s.HealthChanged = now
	return s.With(s.State, event, now)
}

// ServiceOutputs returns the outputs that a controller needs to call PutService for one
// service, followed by more.
func ServiceOutputs(id string, more ...Ref) []Ref {
	return append([]Ref{ServiceStatuses.ID(id), Services.ID(id)}, more...)
}

// PutService publishes a service's status. Talos's own Service resource exists only
// while the service runs, because clients detect a restart by its removal and return.
func PutService(w Writer, id string, status ServiceStatus) {
	ServiceStatuses.ID(id).Put(w, status)
	if status.State == Running {
		Services.ID(id).Put(w, v1alpha1.ServiceSpec{Running: true, Healthy: status.IsHealthy(), Unknown: status.Healthy == nil})
	} else {
		Services.ID(id).Remove(w)
	}
}
