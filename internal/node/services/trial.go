package services

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/tholepin/thole/internal/host/probe"
	"github.com/tholepin/thole/internal/host/process"
	"github.com/tholepin/thole/internal/reconcile"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/rollout"
)

const (
	// crashesToReject is more than one, as a single one may be chance.
	crashesToReject = 2
	unhealthyLimit  = 2 * time.Minute
)

func (s *supervisor) processSpec(spec resources.ServiceSpec) process.Spec {
	return process.Spec{
		Name: s.ID, Program: spec.Program, Args: spec.Args, User: spec.User, Salt: fmt.Sprint(spec.SecretsHash, spec.Files),
		Env: append([]string{"PATH=" + probe.SystemPath}, spec.Env...),
	}
}

// choose returns the wanted spec, or the last good one with the current secrets.
func (s *supervisor) choose(p *reconcile.Pass, wanted resources.ServiceSpec) resources.ServiceSpec {
	candidate := rollout.Version[resources.ServiceSpec]{
		ID: s.processSpec(wanted).Fingerprint(), Spec: wanted, Lineage: wanted.Lineage, Settings: rollout.Flags(wanted.Args),
	}
	candidate.Settings["the image"], candidate.Settings["the environment"] = wanted.Image, fmt.Sprint(wanted.Env)
	for path, content := range wanted.Files {
		candidate.Settings[filepath.Base(path)] += content
	}
	if tagged, err := version.ParseGeneric(render.ImageTag(wanted.Image)); err == nil {
		candidate.Minor = version.MajorMinor(tagged.Major(), tagged.Minor()).String()
	}

	chosen := s.guard.Choose(p, candidate, rollout.Checks[resources.ServiceSpec]{
		Ask: func(_ context.Context, spec resources.ServiceSpec) (string, error) {
			cmd := exec.Command(spec.Program, spec.Args...)
			cmd.Env = []string{}
			return rollout.Objection(cmd)
		},
		Observe: func(id string) rollout.Evidence { return s.evidence(p, id) },
	}).Spec
	chosen.SecretsHash = wanted.SecretsHash

	inUse, _ := s.guard.InUse() // Choose has reported any error.
	s.status.Programs = nil
	for _, spec := range inUse {
		s.status.Programs = append(s.status.Programs, spec.Program)
	}
	return chosen
}

func (s *supervisor) evidence(r resources.Reader, fingerprint string) rollout.Evidence {
	running := s.process != nil && s.process.Fingerprint == fingerprint
	evidence := rollout.Evidence{Healthy: running && s.status.IsHealthy()}
	if s.Needs != "" && !resources.ServiceStatuses.ID(s.Needs).Get(r).HealthySince(s.startedAt) {
		s.crashes = 0
		return evidence
	}

	switch {
	case s.failed == fingerprint && s.crashes >= crashesToReject:
		evidence.Fault = s.lastCrash
	case running && !s.HealthNeedsPeers && s.status.Healthy != nil && !evidence.Healthy && time.Since(s.status.HealthChanged) > unhealthyLimit:
		evidence.Fault = fmt.Sprintf("it was not healthy after %s: %s", unhealthyLimit, s.status.HealthMessage)
	}
	return evidence
}
