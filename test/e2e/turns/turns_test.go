//go:build e2e && long

// Package turns gives three control planes the same change at once.
package turns

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

type suite struct {
	*harness.Cluster
	all string
}

func TestTurns(t *testing.T) {
	c := harness.Create(t, localcluster.Options{Name: "turns", ControlPlanes: 3})
	s := suite{Cluster: c, all: strings.Join(c.IPs, ",")}
	s.settled(t)
	t.Run("one at a time", s.oneAtATime)
	t.Run("an agent that restarts during its trial", s.agentRestarts)
	t.Run("one rollback", s.oneRollback)
	t.Run("schedulers that stand by", s.standby)
	t.Run("no quorum", s.noQuorum)
}

func (s suite) settled(t *testing.T) {
	for _, ip := range s.IPs {
		s.Settled(t, ip)
	}
}

func (s suite) get(t require.TestingT, kind, field string) string {
	return s.Talosctl(s.all, "get", kind, "-o", "jsonpath={.spec."+field+"}").Run(t)
}

func (s suite) oneAtATime(t *testing.T) {
	s.Patch(t, s.all, "cluster: {apiServer: {extraArgs: {event-ttl: 2h}}}")
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, s.get(t, "waits", "reason"), "its turn to change kube-apiserver")
	})
	s.settled(t)
	// Each trial has passed before the next begins.
	assert.Equal(t, slices.Repeat([]string{"Started", "Passed"}, 3), s.outcomes(t, time.Time{}))
}

// The node keeps its turn, whether the agent is asked to stop or is killed.
func (s suite) agentRestarts(t *testing.T) {
	first, second := s.IPs[0], s.IPs[1]
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		change := fmt.Sprintf("cluster: {apiServer: {extraArgs: {event-ttl: %dh}}}", signal)
		s.Patch(t, first, change)
		harness.Eventually(t, func(t *assert.CollectT) {
			assert.Contains(t, s.Talosctl(first, "get", "waits").Run(t), "not true yet: the API server is ready")
		})
		s.Patch(t, second, change)
		restarted := time.Now()
		require.True(t, s.Signal(first, "agent", signal))
		s.settled(t)
		assert.Equal(t, []string{"Passed", "Started", "Passed"}, s.outcomes(t, restarted), "after the signal %q", signal)
	}
}

// outcomes returns how all nodes' trials began and ended since a time, in the order of their times.
func (s suite) outcomes(t *testing.T, since time.Time) (outcomes []string) {
	var events []resources.ConfigEvent
	for decoder := json.NewDecoder(strings.NewReader(s.Talosctl(s.all, "get", "configevents", "-o", "json").Run(t))); decoder.More(); {
		var event struct{ Spec resources.ConfigEvent }
		require.NoError(t, decoder.Decode(&event))
		events = append(events, event.Spec)
	}
	slices.SortFunc(events, func(a, b resources.ConfigEvent) int { return a.Time.Compare(b.Time) })
	for _, event := range events {
		if event.Outcome != resources.ConfigAccepted && event.Time.After(since) {
			outcomes = append(outcomes, string(event.Outcome))
		}
	}
	return outcomes
}

func (s suite) oneRollback(t *testing.T) {
	servers := func() (pids []string) {
		for _, ip := range s.IPs {
			pids = append(pids, s.PIDs(t, ip, "kube-apiserver")...)
		}
		return pids
	}
	before := servers()
	s.Patch(t, s.all, "cluster: {apiServer: {extraArgs: {max-requests-inflight: '-1'}}}")
	s.settled(t)
	diagnostics := s.get(t, "diagnostics", "message")
	assert.Equal(t, 3, strings.Count(diagnostics, "was rolled back after a change to --max-requests-inflight"), diagnostics)
	assert.Equal(t, 2, strings.Count(diagnostics, "was not tried here"), diagnostics)
	after, restarted := servers(), 0
	for i := range before {
		if before[i] != after[i] {
			restarted++
		}
	}
	assert.Equal(t, 1, restarted)

	s.Patch(t, s.all, "cluster: {apiServer: {extraArgs: {max-requests-inflight: {$patch: delete}}}}")
	s.settled(t)
	assert.Empty(t, s.get(t, "diagnostics", "message"))
	assert.Equal(t, after, servers())
}

// A scheduler that is healthy and places no pod does no harm until it leads. When the first to lead
// is rolled back, the others must follow, and not each fail a trial of their own.
func (s suite) standby(t *testing.T) {
	const change = "cluster: {scheduler: {config: {profiles: [{schedulerName: other}]}}}"
	// The leader goes last. Otherwise the fault shows before both others have the change, and none need follow.
	holder, leader := s.Kubectl("get", "lease", "--namespace=kube-system", "kube-scheduler", "--output=jsonpath={.spec.holderIdentity}").Run(t), ""
	for _, node := range s.Nodes() {
		if ip := node.Address.String(); strings.HasPrefix(holder, node.Name+"_") {
			leader = ip
		} else {
			s.Patch(t, ip, change)
			s.Settled(t, ip)
		}
	}
	require.NotEmpty(t, leader, holder)
	s.Patch(t, leader, change)
	harness.Eventually(t, func(t *assert.CollectT) {
		diagnostics := s.get(t, "diagnostics", "message")
		assert.Equal(t, 3, strings.Count(diagnostics, "kube-scheduler was rolled back after a change to cluster.scheduler.config.profiles"), diagnostics)
	})
	assert.Regexp(t, `rolling back the change to kube-scheduler .*, as control plane \S+ does`, s.get(t, "configevents", "message"))
	s.Kubectl("create", "deployment", "placed", "--image", release.PauseImage).Run(t)
	s.Kubectl("rollout", "status", "--timeout", harness.Patience.String(), "deployment/placed").Run(t)
	s.Patch(t, s.all, "cluster: {scheduler: {config: {$patch: delete}}}")
	s.settled(t)
}

func (s suite) noQuorum(t *testing.T) {
	const change = "cluster: {etcd: {extraArgs: {log-level: warn}}}"
	s.CutPower(t, s.IPs[2])
	s.Patch(t, s.IPs[0], change)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, s.Talosctl(s.IPs[0], "get", "waits").Run(t), "etcd would lose its quorum while this member restarts")
	})

	s.CutPower(t, s.IPs[1])
	harness.Eventually(t, func(t *assert.CollectT) {
		etcd := s.PIDs(t, s.IPs[0], "etcd")
		assert.Contains(t, s.OnNode(s.IPs[0], "busybox", "cat", "/proc/"+etcd[0]+"/cmdline").Run(t), "--log-level=warn")
	})
	s.RestorePower(t, s.IPs[1:]...)
	s.settled(t)
	assert.Empty(t, s.get(t, "diagnostics", "message"))
}
