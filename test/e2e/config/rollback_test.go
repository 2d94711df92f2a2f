//go:build e2e

package config

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/test/e2e/harness"
)

func (s suite) probeAPI(t *testing.T) func() harness.Outage {
	client := s.Client(t, harness.Patience)
	return harness.Probe(t, func(ctx context.Context) error {
		return client.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
	})
}

func (s suite) diagnostics(t require.TestingT) string {
	return s.Talosctl(s.ip, "get", "diagnostics", "-o", "jsonpath={.spec.message}").Run(t)
}

func (s suite) expectDiagnostic(t *testing.T, pattern string) {
	t.Helper()
	harness.Eventually(t, func(t *assert.CollectT) { assert.Regexp(t, pattern, s.diagnostics(t)) })
}

func (s suite) unknownFlag(t *testing.T) {
	s.Settled(t, s.ip)
	running := s.PIDs(t, s.ip, "kube-apiserver", "kubelet", "etcd")
	stop := s.probeAPI(t)

	s.Patch(t, s.ip, `
machine: {kubelet: {extraArgs: {max-pods: many}}}
cluster: {apiServer: {extraArgs: {no-such-flag: x}}, etcd: {extraArgs: {no-such-flag: x}}}`)
	s.expectDiagnostic(t, `kube-apiserver refused a change to --no-such-flag.*unknown flag`)
	s.expectDiagnostic(t, `kubelet refused a change to --max-pods.*invalid argument`)
	s.expectDiagnostic(t, `etcd refused a change to --no-such-flag.*not defined`)

	outage := stop()
	assert.Positive(t, outage.Probes)
	assert.Zero(t, outage.Failures)
	assert.Equal(t, running, s.PIDs(t, s.ip, "kube-apiserver", "kubelet", "etcd"))
	s.Patch(t, s.ip, "{machine: {kubelet: {extraArgs: {$patch: delete}}}, cluster: {etcd: {extraArgs: {$patch: delete}}}}")
}

func (s suite) crashingFlag(t *testing.T) {
	stop := s.probeAPI(t)
	s.Patch(t, s.ip, "cluster: {apiServer: {extraArgs: {no-such-flag: {$patch: delete}, max-requests-inflight: '-1'}}}")
	const rolledBack = `kube-apiserver was rolled back after a change to --max-requests-inflight: .*negative`
	s.expectDiagnostic(t, rolledBack)
	s.Settled(t, s.ip)
	outage := stop()
	assert.Positive(t, outage.Failures)
	t.Logf("the API was away for %s", outage.Longest)

	// The verdict outlasts the agent, and the bad flag is not tried again.
	server := s.PIDs(t, s.ip, "kube-apiserver")
	s.OnNode(s.ip, "busybox", "kill", "-9", s.AgentPID(t, s.ip)).Run(t)
	s.expectDiagnostic(t, rolledBack)
	s.Settled(t, s.ip)
	assert.Equal(t, server, s.PIDs(t, s.ip, "kube-apiserver"))

	health := func(timeout string) harness.Command {
		return s.Talosctl(s.ip, "health", "--control-plane-nodes", s.ip, "--wait-timeout", timeout)
	}
	assert.Contains(t, health("5s").Fail(t), "--max-requests-inflight")
	s.Patch(t, s.ip, "cluster: {apiServer: {extraArgs: {$patch: delete}}}")
	harness.Eventually(t, func(t *assert.CollectT) { assert.NotEqual(t, server, s.PIDs(t, s.ip, "kube-apiserver")) })
	s.Settled(t, s.ip)
	health(harness.Patience.String()).Run(t)
}

// A kubelet that has reached no API server since it started stops no pod. That is
// its state whenever a cluster's only API server is broken from the start.
func (s suite) kubeletCutOff(t *testing.T) {
	kubelet := s.PIDs(t, s.ip, "kubelet")
	s.OnNode(s.ip, "nft", "add table inet cut; add chain inet cut out { type filter hook output priority 0; }; add rule inet cut out tcp dport 7445 reject").Run(t)
	s.Talosctl(s.ip, "service", "kubelet", "restart").Run(t)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.NotEqual(t, kubelet, s.PIDs(t, s.ip, "kubelet"))
		assert.Equal(t, "true", s.Spec(t, s.ip, "service", "kubelet", ".healthy"))
	})

	s.Patch(t, s.ip, "cluster: {apiServer: {extraArgs: {max-requests-inflight: '401'}}}")
	harness.Eventually(t, func(t *assert.CollectT) {
		pid := s.Containers(t, s.ip)["kube-system/kube-apiserver-"+s.name+":kube-apiserver"]
		assert.Contains(t, s.OnNode(s.ip, "busybox", "cat", "/proc/"+pid+"/cmdline").Run(t), "--max-requests-inflight=401")
		s.Kubectl("get", "--raw", "/readyz").Run(t)
	})
	assert.Contains(t, s.Talosctl(s.ip, "service", "kubelet").Run(t), "has not let go")

	s.OnNode(s.ip, "nft", "delete table inet cut").Run(t)
	s.Settled(t, s.ip)
	assert.Empty(t, s.diagnostics(t))
}

func (s suite) crashingServices(t *testing.T) {
	for _, test := range []struct{ patch, undo, diagnostic string }{
		{
			"cluster: {controllerManager: {extraArgs: {controllers: no-such-controller}}}", "cluster: {controllerManager: {extraArgs: {$patch: delete}}}",
			`kube-controller-manager was rolled back after a change to --controllers: .*no-such-controller`,
		},
		{
			"machine: {kubelet: {extraConfig: {hairpinMode: sideways}}}", "machine: {kubelet: {extraConfig: {hairpinMode: {$patch: delete}}}}",
			`kubelet was rolled back after a change to kubelet.yaml: .*sideways`,
		},
		{
			"cluster: {etcd: {extraArgs: {listen-metrics-urls: 'http://127.0.0.1:50000'}}}", "cluster: {etcd: {extraArgs: {$patch: delete}}}",
			`etcd was rolled back after a change to --listen-metrics-urls: .*in use`,
		},
	} {
		s.Patch(t, s.ip, test.patch)
		s.expectDiagnostic(t, test.diagnostic)
		s.Settled(t, s.ip)
		s.Patch(t, s.ip, test.undo)
		harness.Eventually(t, func(t *assert.CollectT) { assert.Empty(t, s.diagnostics(t)) })
	}
}
