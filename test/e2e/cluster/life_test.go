//go:build e2e

package cluster

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/test/e2e/harness"
)

var services = []string{"containerd", "etcd", "kubelet", "kubeprism"}

func (s suite) firstStart(t *testing.T) {
	s.Settled(t, s.controlPlane)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, "0 0 0", s.Kubectl("-n", "kube-system", "get", "pods", "-l", "tier=control-plane", "-o",
			"jsonpath={.items[*].status.containerStatuses[0].restartCount}").Run(t), "nothing was started too early")
	})
	beforeReady, _, found := strings.Cut(s.Talosctl(s.controlPlane, "logs", "machined").Run(t), "done\t"+`{"controller": "api-server-readiness"}`)
	assert.True(t, found, "the log does not say when the API server was ready")
	assert.NotRegexp(t, `WARN.*the list of (Nodes|API servers)`, beforeReady)

	kubelets, err := filepath.Glob(s.ProcPath(s.worker, "root/var/lib/thole/programs/kubelet/*/kubelet"))
	require.NoError(t, err)
	require.Len(t, kubelets, 1)
	var stat syscall.Stat_t
	require.NoError(t, syscall.Stat(kubelets[0], &stat))
	assert.Greater(t, int(stat.Nlink), 1, "the kubelet is the image's own file")
}

func (s suite) flagChange(t *testing.T) {
	s.Settled(t, s.controlPlane)
	apiServer := "kube-system/kube-apiserver-" + s.controlPlaneName + ":kube-apiserver"
	before, processes := s.Containers(t, s.controlPlane), s.PIDs(t, s.controlPlane, services...)

	s.Patch(t, s.controlPlane, "cluster: {apiServer: {extraArgs: {event-ttl: 2h}}}")
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, s.Kubectl("-n", "kube-system", "get", "pod", "kube-apiserver-"+s.controlPlaneName, "-o", "yaml").Run(t), "--event-ttl=2h")
	})
	s.Settled(t, s.controlPlane)

	after := s.Containers(t, s.controlPlane)
	assert.NotEqual(t, before[apiServer], after[apiServer])
	delete(before, apiServer)
	delete(after, apiServer)
	assert.Equal(t, before, after)
	assert.Equal(t, processes, s.PIDs(t, s.controlPlane, services...))
}

func (s suite) killedAgent(t *testing.T) {
	staticPods := s.Kubectl("-n", "kube-system", "get", "pods", "-l", "tier=control-plane", "-o",
		`jsonpath={range .items[*]}{.metadata.uid} {.metadata.annotations.kubernetes\.io/config\.hash} {end}`)
	uids := staticPods.Run(t)
	versions := func(t require.TestingT) string {
		return s.Talosctl(s.controlPlane, "get", "staticpods", "-o", "jsonpath={.spec.metadata.annotations}").Run(t)
	}
	annotations := versions(t)

	for _, ip := range s.IPs {
		s.Settled(t, ip)
		containers, processes, agent := s.Containers(t, ip), s.PIDs(t, ip, services...), s.AgentPID(t, ip)
		s.OnNode(ip, "busybox", "kill", "-9", agent).Run(t)
		harness.Eventually(t, func(t *assert.CollectT) { assert.NotEqual(t, agent, s.AgentPID(t, ip)) })
		s.Settled(t, ip)

		assert.Contains(t, s.Talosctl(ip, "service", "kubelet").Run(t), "Adopted")
		assert.Equal(t, containers, s.Containers(t, ip))
		assert.Equal(t, processes, s.PIDs(t, ip, services...))
	}
	assert.Equal(t, annotations, versions(t))
	assert.Equal(t, uids, staticPods.Run(t))
	s.ExpectWeb(t, "client", "server", "server")
}

func (s suite) serviceRestart(t *testing.T) {
	containers := s.Containers(t, s.worker)
	for name, end := range map[string]func(pid string){
		"kubelet":    func(string) { s.Talosctl(s.worker, "service", "kubelet", "restart").Run(t) },
		"containerd": func(pid string) { s.OnNode(s.worker, "busybox", "kill", "-9", pid).Run(t) },
	} {
		before := s.PIDs(t, s.worker, name)
		end(before[0])
		harness.Eventually(t, func(t *assert.CollectT) { assert.NotEqual(t, before, s.PIDs(t, s.worker, name)) })
		s.Settled(t, s.worker)
	}
	assert.Equal(t, containers, s.Containers(t, s.worker))
}

func (s suite) powerCut(t *testing.T) {
	s.Command("thole", "cluster", "stop", s.Name(), "--kill").Run(t)
	timeline := s.Command("thole", "cluster", "start", s.Name(), "--timings").Run(t)
	assert.Regexp(t, `(?s)`+s.controlPlaneName+`.*etcd started.*kube-apiserver container created.*`+s.workerName+`.*kubelet started`, timeline)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Regexp(t, `freed the lease.*kube-controller-manager`, s.Talosctl(s.controlPlane, "logs", "machined").Run(t))
	})
	assert.Equal(t, "c3RvcmVkLWVuY3J5cHRlZA==", s.Kubectl("get", "secret", "closed", "-o", "jsonpath={.data.text}").Run(t))
	s.ExpectWeb(t, "client", "server", "server")
}

func (s suite) unschedulable(t require.TestingT) string {
	return s.Kubectl("get", "node", s.workerName, "-o", "jsonpath={.spec.unschedulable}").Run(t)
}

func (s suite) shutdownAndReboot(t *testing.T) {
	s.Settled(t, s.worker)
	s.Talosctl(s.worker, "patch", "mc", "--mode", "staged", "--patch", "machine: {nodeLabels: {example.com/staged: done}}").Run(t)
	assert.NotContains(t, s.config(t, s.worker), "example.com/staged")

	s.blockedShutdown(t)
	s.OnNode(s.worker, "busybox", "pidof", "containerd", "kubelet", "httpd", "kube-proxy", "coredns").Fail(t)
	assert.Equal(t, "true", s.unschedulable(t))
	assert.NotContains(t, s.OnNode(s.worker, "nft", "list", "tables").Run(t), "kube-proxy")

	s.Talosctl(s.worker, "reboot", "--wait", "--timeout", harness.Patience.String()).Run(t)
	assert.Contains(t, s.config(t, s.worker), "example.com/staged")
	harness.Eventually(t, func(t *assert.CollectT) { assert.Empty(t, s.unschedulable(t)) })
	s.ExpectWeb(t, "client", "server", "server")
}

func (s suite) reset(t *testing.T) {
	assert.Contains(t, s.Talosctl(s.controlPlane, "reset", "--wait=false").Fail(t), "--graceful=false")

	config := filepath.Join(t.TempDir(), "worker.yaml")
	require.NoError(t, os.WriteFile(config, []byte(s.config(t, s.worker)), 0o600))
	s.Talosctl(s.worker, "reset", "--reboot", "--wait", "--timeout", harness.Patience.String()).Run(t)
	s.expectUnconfigured(t)
	s.expectResetAdvice(t)

	s.Talosctl(s.worker, "apply-config", "--insecure", "-f", config).Run(t)
	s.Settled(t, s.worker)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.NotContains(t, s.Kubectl("get", "node", s.workerName, "-o", "jsonpath={.metadata.annotations}").Run(t), resources.AnnotationReset)
	})
	s.ExpectWeb(t, "client", "server", "server")

	s.ResetWithKills(t, s.worker)
	s.expectUnconfigured(t)
}

func (s suite) expectUnconfigured(t *testing.T) {
	t.Helper()
	assert.Equal(t, "true", s.unschedulable(t))
	s.OnNode(s.worker, "busybox", "pidof", "kubelet", "kubeprism", "httpd", "kube-proxy").Fail(t)
	assert.NotContains(t, s.OnNode(s.worker, "sh", "-c", "ip link; nft list tables; ls /etc/cni/net.d; cat /proc/mounts").Run(t), "thole-pods")
	assert.Empty(t, s.OnNode(s.worker, "sh", "-c", "nft list tables; find /sys/fs/cgroup -name 'kubepods*'").Run(t))
	leftovers := "find /var/lib/kubelet /etc/cni/net.d -type f 2>/dev/null; grep -rl -e 'PRIVATE KEY' -e machine: /var/lib/thole/state; true"
	assert.Empty(t, s.OnNode(s.worker, "sh", "-c", leftovers).Run(t))
}
