//go:build e2e

// Package health takes one cluster through its life: bootstrapped as the Talos
// control-plane provider does it, checked, attached to, and then broken.
package health

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/cluster/health"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

// settings are those of any local cluster, but for the missing CNI.
const settings = `
machine:
  kubelet:
    extraConfig:
      imageGCHighThresholdPercent: 100
      evictionHard: {nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%, imagefs.inodesFree: 0%}
cluster:
  network: {cni: {name: none}}
  discovery: {registries: {kubernetes: {disabled: false}, service: {disabled: true}}}
`

type cluster struct {
	*harness.Cluster
	cp, worker, workerName string
}

func TestHealth(t *testing.T) {
	c := cluster{Cluster: harness.Create(t, localcluster.Options{Name: "health", Workers: 1, NoConfig: true})}
	c.cp, c.worker, c.workerName = c.IPs[0], c.IPs[1], c.Nodes()[1].Name
	c.configure(t)
	require.True(t, t.Run("the provider bootstraps", c.providerBootstraps))
	require.True(t, t.Run("no CNI", c.noCNI))

	t.Run("healthy", c.healthy)
	t.Run("stock talosctl", c.stockTalosctl)
	t.Run("the provider's checks", c.providerChecks)
	t.Run("a caller's roles", c.roles)
	t.Run("another cluster's talosconfig", c.otherClustersTalosconfig)
	t.Run("a node with two addresses", c.twoAddresses)
	t.Run("attach", c.attach)
	t.Run("node cordoned", c.cordoned)
	t.Run("kubelet down", c.kubeletDown)
	if harness.Long {
		t.Run("diagnostic", c.diagnostic)
	}
	t.Run("node reset", c.resetWithoutDrain)
	t.Run("node stopped", c.nodeStopped)
	t.Run("disabled components", c.disabled)
	t.Run("API server crashing", c.apiServerCrashing)
	t.Run("unreachable", c.unreachable)
}

func (c cluster) configure(t *testing.T) {
	dir := t.TempDir()
	harness.Program("talosctl", "gen", "config", c.Name(), "https://"+c.cp+":6443", "--output", dir,
		"--kubernetes-version", release.KubernetesVersion, "--config-patch", settings).Run(t)
	text, err := os.ReadFile(filepath.Join(dir, "talosconfig"))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(c.Talosconfig(), text, 0o600))
	c.Command("talosctl", "config", "endpoint", c.cp).Run(t)
	c.Talosctl(c.cp, "apply-config", "--insecure", "--file", filepath.Join(dir, "controlplane.yaml")).Run(t)
	c.Talosctl(c.worker, "apply-config", "--insecure", "--file", filepath.Join(dir, "worker.yaml")).Run(t)
}

func (c cluster) lists() []string {
	return []string{"--control-plane-nodes", c.cp, "--worker-nodes", c.worker}
}

func exitStatus(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	return 0
}

// look runs one round of "thole health".
func (c cluster) look(t require.TestingT, args ...string) (report health.Report, status int) {
	stdout, stderr, err := c.Command("thole", append([]string{"health", "--timeout=0", "-o=json"}, args...)...).Outputs()
	require.NoError(t, json.Unmarshal([]byte(stdout), &report), stderr)
	return report, exitStatus(err)
}

func (c cluster) wait(t *testing.T, args ...string) string {
	t.Helper()
	stdout, waits, err := c.Command("thole", append([]string{"health", "--timeout", harness.Patience.String()}, args...)...).Outputs()
	if waits != "" {
		t.Log(waits)
	}
	require.NoError(t, err, stdout)
	return stdout
}

// expectCause waits until the first problem is on the node, and matches the pattern.
func (c cluster) expectCause(t *testing.T, node, pattern string, args ...string) (report health.Report) {
	t.Helper()
	logf, began, last := t.Logf, time.Now(), ""
	harness.Eventually(t, func(t *assert.CollectT) {
		var status int
		report, status = c.look(t, args...)
		require.Equal(t, 2, status, "%+v", report)
		if first := report.Problems[0].Headline(); first != last {
			last = first
			logf("after %s: %s", time.Since(began).Round(time.Second), first)
		}
		require.Contains(t, report.Problems[0].Node, "("+node+")", report.Explain())
		require.Regexp(t, pattern, strings.Join(append([]string{report.Problems[0].Cause}, report.Problems[0].Details...), "\n"), report.Explain())
	})
	t.Log(report.Explain())
	return report
}

func result(report health.Report, name string) health.Result {
	for _, check := range report.Checks {
		if check.Name == name {
			return check
		}
	}
	return health.Result{}
}

func (c cluster) noCNI(t *testing.T) {
	c.wait(t, "--until=api")
	c.Talosctl(c.cp, "kubeconfig", "--force", c.Kubeconfig()).Run(t)
	c.Kubectl("get", "nodes").Run(t)

	report := c.expectCause(t, c.cp, "^the node has no pod network", c.lists()...)
	assert.Equal(t, health.Blocked, result(report, "coredns").State)

	c.Patch(t, c.cp+","+c.worker, "cluster: {network: {cni: {name: flannel}}}")
	c.wait(t, c.lists()...)
}

func (c cluster) healthy(t *testing.T) {
	began := time.Now()
	report, status := c.look(t)
	t.Logf("thole health took %s", time.Since(began))
	assert.Zero(t, status, report.Explain())
	assert.Len(t, report.Nodes, 2)
	assert.Len(t, report.Checks, 16)
	for _, check := range report.Checks {
		assert.Equal(t, health.OK, check.State, check.Name)
	}
}

func (c cluster) stockTalosctl(t *testing.T) {
	passed := regexp.MustCompile(`(?m)^waiting for .*: OK$`)
	var transcripts [][]string
	for _, mode := range [][]string{nil, c.lists(), append(c.lists(), "--server=false")} {
		began := time.Now()
		stdout, stderr, err := c.Talosctl(c.cp, append([]string{"health", "--wait-timeout=1m"}, mode...)...).Outputs()
		t.Logf("talosctl health %v took %s", mode, time.Since(began))
		require.NoError(t, err, stdout+stderr)
		transcripts = append(transcripts, passed.FindAllString(stdout+stderr, -1))
	}
	// The last is Talos's own code speaking.
	assert.Len(t, transcripts[2], 16)
	assert.Equal(t, transcripts[2], transcripts[0])
	assert.Equal(t, transcripts[2], transcripts[1])

	assert.Contains(t, c.Talosctl(c.worker, "health").Fail(t), "only available on control plane nodes")
	assert.Contains(t, c.Talosctl(c.cp, "health", "--wait-timeout=1s", "--control-plane-nodes", c.cp).Fail(t),
		fmt.Sprintf("Node %s [%s] is none of the expected nodes", c.workerName, c.worker))
}

func (c cluster) roles(t *testing.T) {
	reader := filepath.Join(t.TempDir(), "talosconfig")
	c.Talosctl(c.cp, "config", "new", reader, "--roles=os:reader").Run(t)

	output := c.Talosctl(c.cp, append([]string{"health", "--talosconfig", reader, "--wait-timeout=1m"}, c.lists()...)...).Fail(t)
	assert.Contains(t, output, "waiting for all nodes to finish boot sequence: OK")
	assert.Contains(t, output, "PermissionDenied")
	assert.NotContains(t, output, "waiting for all k8s nodes to report: OK")
	c.wait(t, "--talosconfig", reader, "--until=etcd")

	text := c.wait(t, "--talosconfig", reader)
	assert.Contains(t, text, "not checked: nodes-report, kube-proxy, coredns; these need a talosconfig with the role os:admin")
	assert.Contains(t, text, "ok   all control plane components to be ready")
	assert.Contains(t, text, "ok   all k8s nodes to report ready")
	c.Kubectl("cordon", c.workerName).Run(t)
	c.expectCause(t, c.worker, "^Node .* is cordoned", "--talosconfig", reader)
	c.Kubectl("uncordon", c.workerName).Run(t)
}

func (c cluster) otherClustersTalosconfig(t *testing.T) {
	other := filepath.Join(t.TempDir(), "talosconfig")
	harness.Program("talosctl", "gen", "config", "other", "https://"+c.cp+":6443", "--output-types=talosconfig", "--output", other).Run(t)
	report, status := c.look(t, "--talosconfig", other, "--endpoints", c.cp)
	require.Equal(t, 3, status)
	assert.Contains(t, report.Problems[0].Next, "use this cluster's talosconfig")
}

// resetWithoutDrain leaves no note on the Node, and the node then takes no connection from a control plane.
func (c cluster) resetWithoutDrain(t *testing.T) {
	c.Talosctl(c.worker, "reset", "--graceful=false", "--wait=false").Run(t)
	report := c.expectCause(t, c.worker, "^the node seems to have no config, as after a reset")
	assert.Contains(t, report.Problems[0].Next, "kubectl delete node "+c.workerName)
	assert.NotContains(t, report.Explain(), "start the machine")
}

func (c cluster) twoAddresses(t *testing.T) {
	second := netip.MustParseAddr(c.worker).Next().String()
	link := strings.Fields(c.OnNode(c.worker, "ip", "-o", "address", "show", "to", c.worker).Run(t))[1]
	c.OnNode(c.worker, "ip", "address", "add", second+"/24", "dev", link).Run(t)

	c.wait(t, "--control-plane-nodes", c.cp, "--worker-nodes", second)
	report, status := c.look(t, "--control-plane-nodes", c.cp, "--worker-nodes", second+","+c.worker)
	assert.Zero(t, status, report.Explain())
	assert.Len(t, report.Nodes, 2)

	c.OnNode(c.worker, "ip", "address", "delete", second+"/24", "dev", link).Run(t)
	c.wait(t)
}

func (c cluster) cordoned(t *testing.T) {
	c.Kubectl("cordon", c.workerName).Run(t)
	assert.Len(t, c.expectCause(t, c.worker, "^Node .* is cordoned").Problems, 1)
	text := c.Command("thole", "health", "--timeout=1s").Fail(t)
	assert.Regexp(t, `^unhealthy: .* is cordoned\n  next: kubectl uncordon `+c.workerName, text)
	c.wait(t, "--until=nodes")
	c.Kubectl("uncordon", c.workerName).Run(t)
}

func (c cluster) kubeletDown(t *testing.T) {
	// The agent starts a killed kubelet again, unless it cannot.
	pid := c.processOf(t, c.worker, "kubelet")
	program := c.OnNode(c.worker, "readlink", "/proc/"+pid+"/exe").Run(t)
	c.OnNode(c.worker, "sh", "-c", `chmod a-x "$0" && kill -KILL "$1"`, program, pid).Run(t)

	report := c.expectCause(t, c.worker, "^kubelet is not running: .*permission denied")
	assert.Len(t, report.Problems, 1)
	assert.Contains(t, report.Problems[0].Next, "logs kubelet")

	c.OnNode(c.worker, "chmod", "a+x", program).Run(t)
	c.wait(t)
}

// processOf returns the id, inside a node, of its one process of that name.
func (c cluster) processOf(t *testing.T, node, name string) string {
	files := c.OnNode(node, "sh", "-c", `grep -lsx "$0" /proc/[0-9]*/comm; true`, name).Run(t)
	require.Len(t, strings.Fields(files), 1)
	return strings.Split(files, "/")[2]
}

func (c cluster) diagnostic(t *testing.T) {
	const message = "network was rolled back after a change to machine.kubelet.nodeIP: "
	c.Patch(t, c.worker, "machine: {kubelet: {nodeIP: {validSubnets: [203.0.113.0/24]}}}")
	c.expectCause(t, c.worker, "^"+message+".*an address for the kubelet, in machine.kubelet.nodeIP.validSubnets")
	assert.Contains(t, c.Talosctl(c.cp, "health", "--wait-timeout=1h").Fail(t), c.workerName+" ("+c.worker+"): "+message)

	c.Patch(t, c.worker, "machine: {kubelet: {nodeIP: {$patch: delete}}}")
	c.wait(t)
}

func (c cluster) stop(t *testing.T, node string) {
	require.NoError(t, c.Stop(t.Context(), localcluster.StopOptions{Nodes: []netip.Addr{netip.MustParseAddr(node)}, Kill: true}))
}

func (c cluster) nodeStopped(t *testing.T) {
	c.stop(t, c.worker)
	t.Run("thole", func(t *testing.T) {
		t.Parallel()
		report := c.expectCause(t, c.worker, "^the node is down or unreachable")
		assert.Contains(t, report.Problems[0].Details[0], "tried "+c.worker)
		assert.Len(t, report.Problems, 1)
		assert.Equal(t, health.Blocked, result(report, "kubelet").State)
	})
	t.Run("talosctl", func(t *testing.T) {
		t.Parallel()
		assert.Contains(t, c.Talosctl(c.cp, "health", "--wait-timeout=1s").Fail(t), "waiting for apid to be ready: "+c.workerName)
	})
	t.Run("talosctl on its own", func(t *testing.T) {
		t.Parallel()
		assert.Contains(t, c.Talosctl(c.cp, append([]string{"health", "--server=false", "--wait-timeout=5s"}, c.lists()...)...).Fail(t), "waiting for apid to be ready")
	})
}

func (c cluster) disabled(t *testing.T) {
	c.Kubectl("delete", "node", c.workerName).Run(t)
	c.Patch(t, c.cp, "{machine: {controlPlane: {scheduler: {disabled: true}}}, cluster: {proxy: {disabled: true}, coreDNS: {disabled: true}}}")
	text := c.wait(t, "--control-plane-nodes", c.cp)
	assert.Contains(t, text, "skip kube-proxy to report ready (disabled")
	assert.Contains(t, text, "skip coredns to report ready (disabled")
	assert.Contains(t, text, "to be running (skipped, as disabled: kube-scheduler)")
}

func (c cluster) apiServerCrashing(t *testing.T) {
	// The API server reads this key when it starts, and the agent cannot repair what is under a mount.
	key, pid := render.ComponentDir("kube-apiserver")+"/secrets/service-account.key", c.processOf(t, c.cp, "kube-apiserver")
	c.OnNode(c.cp, "sh", "-c", `mount --bind /dev/null "$0" && kill -KILL "$1"`, key, pid).Run(t)

	report := c.expectCause(t, c.cp, `(?s)^kube-apiserver is crashing: [^\n]*status 1\b.*log: [^\n]*service-account`, "--control-plane-nodes", c.cp)
	assert.Equal(t, health.Blocked, result(report, "nodes-ready").State)
	assert.Equal(t, health.OK, result(report, "etcd").State)
}

func (c cluster) unreachable(t *testing.T) {
	c.stop(t, c.cp)
	report, status := c.look(t)
	assert.Equal(t, 3, status)
	assert.Equal(t, health.Unreachable, report.Status)
}
