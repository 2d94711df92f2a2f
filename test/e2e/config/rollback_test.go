//go:build e2e

package config

import (
	"bufio"
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/test/e2e/harmful"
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
	assert.Regexp(t, `(?s)a config was applied.*trying the change to kube-apiserver.*rolling back the change.*`+rolledBack, s.events(t))
	outage := stop()
	assert.Positive(t, outage.Failures)
	t.Logf("the API was away for %s", outage.Longest)

	// The rejection outlasts the agent, and the bad flag is not tried again.
	server := s.PIDs(t, s.ip, "kube-apiserver")
	s.OnNode(s.ip, "busybox", "kill", "-9", s.AgentPID(t, s.ip)).Run(t)
	s.expectDiagnostic(t, rolledBack)
	s.Settled(t, s.ip)
	assert.Equal(t, server, s.PIDs(t, s.ip, "kube-apiserver"))

	health := func(timeout string) harness.Command {
		return s.Talosctl(s.ip, "health", "--control-plane-nodes", s.ip, "--wait-timeout", timeout)
	}
	failure := health("1h").Fail(t)
	assert.Contains(t, failure, "--max-requests-inflight")

	// The server already runs as the config without the flag says.
	const undo = "cluster: {apiServer: {extraArgs: {$patch: delete}}}"
	_, preview, err := s.Talosctl(s.ip, "patch", "mc", "--dry-run", "--patch", undo).Outputs()
	require.NoError(t, err)
	assert.Contains(t, preview, "Would restart: nothing")
	s.Patch(t, s.ip, undo)
	health(harness.Patience.String()).Run(t)
	assert.Equal(t, server, s.PIDs(t, s.ip, "kube-apiserver"))
}

// events returns what "talosctl events" has shown once it has caught up with the node.
func (s suite) events(t *testing.T) string {
	lines := strings.Split(s.Talosctl(s.ip, "get", "configevents", "-o", "jsonpath={.spec.message}").Run(t), "\n")
	last := lines[len(lines)-1]
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	cmd := s.Talosctl(s.ip, "events", "--tail", "-1").Cmd(ctx)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	var seen strings.Builder
	for scanner := bufio.NewScanner(output); !strings.Contains(seen.String(), last[:min(len(last), 60)]) && scanner.Scan(); {
		seen.WriteString(scanner.Text() + "\n")
	}
	cancel()
	_ = cmd.Wait() // It follows the events until it is killed.
	return seen.String()
}

// Only the snippet is at fault, and the flag that came with it takes effect.
func (s suite) snippetAndFlag(t *testing.T) {
	s.Patch(t, s.ip, `
machine:
  files:
    - path: /etc/cri/conf.d/30-cgroups.part
      op: create
      content: |
        [plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc.options]
        SystemdCgroup = true
cluster: {apiServer: {extraArgs: {event-ttl: 2h}}}`)
	// Health waits for the end of both trials, and calls no restart a crash.
	failure := s.Talosctl(s.ip, "health", "--control-plane-nodes", s.ip).Fail(t)
	assert.Contains(t, failure, "containerd was rolled back after a change to /etc/cri/conf.d/30-cgroups.part: containerd cannot run a pod")
	assert.NotContains(t, failure, "crash")
	assert.NotContains(t, s.diagnostics(t), "event-ttl")
	assert.Contains(t, s.commandLine(t, "kube-apiserver"), "--event-ttl=2h")

	s.Patch(t, s.ip, "machine: {files: {$patch: delete}}")
	s.Settled(t, s.ip)
	assert.Empty(t, s.diagnostics(t))
}

func (s suite) commandLine(t require.TestingT, program string) string {
	return s.OnNode(s.ip, "busybox", "cat", "/proc/"+s.PIDs(t, s.ip, program)[0]+"/cmdline").Run(t)
}

func (s suite) etcdNeverServes(t *testing.T) {
	server, stop := s.PIDs(t, s.ip, "kube-apiserver"), s.probeAPI(t)
	s.Patch(t, s.ip, "cluster: {etcd: {extraArgs: {max-request-bytes: '10'}}}")
	s.expectDiagnostic(t, `etcd was rolled back after a change to --max-request-bytes: .*request is too large`)
	s.Settled(t, s.ip)
	t.Logf("the API was away for %s", stop().Longest)
	assert.Equal(t, server, s.PIDs(t, s.ip, "kube-apiserver"))
	s.Patch(t, s.ip, "cluster: {etcd: {extraArgs: {$patch: delete}}}")
}

// A change that fails for want of a file passes when the same config is applied again.
// Meanwhile a fault that began earlier is not blamed on another change.
func (s suite) tryingAgain(t *testing.T) {
	const change = "machine: {kubelet: {extraArgs: {config-dir: /etc/kubelet.d}}}"
	s.Patch(t, s.ip, change)
	s.expectDiagnostic(t, `kubelet was rolled back after a change to --config-dir: .*no such file`)

	s.OnNode(s.ip, "nft", "add table inet cut; add chain inet cut in { type filter hook input priority 0; }; add rule inet cut in tcp dport 10250 reject").Run(t)
	s.OnNode(s.ip, "mkdir", "/etc/kubelet.d").Run(t)
	s.Patch(t, s.ip, change)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Regexp(t, `(?s)will not be blamed on it: the API server cannot reach the kubelet.*kubelet \(--config-dir\) has passed`,
			s.Talosctl(s.ip, "get", "configevents", "-o", "jsonpath={.spec.message}").Run(t))
	})
	s.OnNode(s.ip, "nft", "delete table inet cut").Run(t)
	assert.Contains(t, s.commandLine(t, "kubelet"), "--config-dir")
	assert.Empty(t, s.diagnostics(t))
}

func (s suite) harmfulChanges(t *testing.T) {
	harmful.Try(t, s.Cluster, harmful.Pick(t, s.Cluster, 1, "Service subnet", "kube-scheduler --leader-elect-resource-lock", "kubelet setting maxPods"))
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
	assert.Contains(t, s.Talosctl(s.ip, "service", "kubelet").Run(t), "stuck replacing a static pod")

	s.OnNode(s.ip, "nft", "delete table inet cut").Run(t)
	s.Settled(t, s.ip)
	assert.Empty(t, s.diagnostics(t))
}

func (s suite) crashingServices(t *testing.T) {
	for _, test := range []struct{ patch, undo, diagnostic string }{
		{
			"machine: {kubelet: {extraConfig: {hairpinMode: sideways}}}", "machine: {kubelet: {extraConfig: {hairpinMode: {$patch: delete}}}}",
			`kubelet was rolled back after a change to machine.kubelet.extraConfig.hairpinMode: .*sideways`,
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
