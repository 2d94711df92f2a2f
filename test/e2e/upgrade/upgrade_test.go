//go:build e2e && long

// Package upgrade takes three control planes to the next Kubernetes, and to new CAs.
package upgrade

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

// previous is the version of the bundle that "make test-long" builds.
const previous = "1.33.4"

func TestUpgrade(t *testing.T) {
	c := harness.Create(t, localcluster.Options{Name: "upgrade", ControlPlanes: 3, KubernetesVersion: previous, Bundle: harness.Root("bin/bundle-" + previous + ".tar")})
	c.Command("thole", "cluster", "load", c.Name(), harness.Root("bin/bundle.tar")).Run(t)
	c.ExpectPodNetwork(t, c.Nodes()[1].Name, c.Nodes()[2].Name)

	t.Run("upgrade-k8s", func(t *testing.T) { upgrade(t, c) })
	t.Run("a flag of the API server", func(t *testing.T) { changeFlag(t, c, "apiServer", "kube-apiserver", "event-ttl", "2h") })
	t.Run("a flag of etcd", func(t *testing.T) { changeFlag(t, c, "etcd", "etcd", "snapshot-count", "20000") })
	if !t.Run("rotate-ca", func(t *testing.T) { rotate(t, c) }) {
		return // The reset would bury the logs.
	}
	t.Run("reset of a control plane", func(t *testing.T) {
		c.ResetWithKills(t, c.IPs[2])
		members := c.Talosctl(c.IPs[0], "--endpoints", c.IPs[0], "etcd", "members").Run(t)
		assert.Contains(t, members, c.Nodes()[1].Name)
		assert.NotContains(t, members, c.Nodes()[2].Name)
		c.OnNode(c.IPs[2], "test", "-d", "/var/lib/etcd/member.discarded").Run(t)
	})
}

func workloads(t *testing.T, c *harness.Cluster) map[string]string {
	all := map[string]string{}
	for _, ip := range c.IPs {
		maps.Copy(all, c.Containers(t, ip))
	}
	maps.DeleteFunc(all, func(id, _ string) bool { return !strings.HasPrefix(id, "default/") })
	require.Len(t, all, 2)
	return all
}

func upgrade(t *testing.T, c *harness.Cluster) {
	before := workloads(t, c)
	expectNoDisruption(t, c, func() { c.Talosctl(c.IPs[0], "upgrade-k8s", "--to", release.KubernetesVersion).Run(t) })

	assert.Equal(t, strings.Repeat("v"+release.KubernetesVersion, 3), c.Kubectl("get", "nodes", "-o", "jsonpath={range .items[*]}{.status.nodeInfo.kubeletVersion}{end}").Run(t))
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.NotContains(t, c.Kubectl("-n", "kube-system", "get", "pods", "-o", "jsonpath={..spec.containers[*].image}").Run(t), previous)
	})
	assert.Equal(t, before, workloads(t, c))
	assert.Contains(t, c.Talosctl(c.IPs[0], "list", "/var/lib/thole/snapshots").Run(t), "upgrade")
	c.Talosctl(c.IPs[0], "health").Run(t)
}

// expectNoDisruption also fails if a controller manager or a scheduler exits by itself.
func expectNoDisruption(t *testing.T, c *harness.Cluster, change func()) {
	settle := func() {
		for _, ip := range c.IPs {
			c.Settled(t, ip)
		}
	}
	settle()
	c.ExpectWritesThroughout(t, func() {
		change()
		settle()
	})
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, "0 0 0 0 0 0", c.Kubectl("-n", "kube-system", "get", "pods", "-l", "k8s-app in (kube-controller-manager,kube-scheduler)",
			"-o", "jsonpath={.items[*].status.containerStatuses[0].restartCount}").Run(t))
	})
}

// changeFlag patches one control plane after another, and expects no disruption.
func changeFlag(t *testing.T, c *harness.Cluster, section, program, flag, value string) {
	expectNoDisruption(t, c, func() {
		for _, ip := range c.IPs {
			c.Patch(t, ip, fmt.Sprintf("cluster: {%s: {extraArgs: {%s: %q}}}", section, flag, value))
			harness.Eventually(t, func(t *assert.CollectT) {
				assert.Contains(t, c.OnNode(ip, "cat", "/proc/"+c.PIDs(t, ip, program)[0]+"/cmdline").Run(t), "--"+flag+"="+value)
				c.Kubectl("--server", "https://"+ip+":6443", "get", "--raw", "/readyz").Run(t)
			})
			c.Settled(t, ip)
		}
	})
}

func rotate(t *testing.T, c *harness.Cluster) {
	dir := t.TempDir()
	oldTalos, oldKube, newTalos := filepath.Join(dir, "old-talosconfig"), filepath.Join(dir, "old-kubeconfig"), filepath.Join(dir, "talosconfig")
	for to, from := range map[string]string{oldTalos: c.Talosconfig(), oldKube: c.Kubeconfig()} {
		require.NoError(t, exec.Command("cp", from, to).Run())
	}

	c.Talosctl(c.IPs[0], "rotate-ca", "--dry-run=false", "--output", newTalos).Run(t)
	require.NoError(t, exec.Command("cp", newTalos, c.Talosconfig()).Run())
	require.NoError(t, os.Remove(c.Kubeconfig()))
	c.Talosctl(c.IPs[0], "kubeconfig", c.Kubeconfig()).Run(t)
	c.Talosctl(c.IPs[0], "health").Run(t)

	c.Talosctl(c.IPs[0], "--talosconfig", oldTalos, "version").Fail(t)
	// The old client is refused even when it does not check the server.
	assert.Regexp(t, "Unauthorized|logged in", c.Kubectl("--kubeconfig", oldKube, "--insecure-skip-tls-verify", "get", "nodes").Fail(t))
	c.ExpectWeb(t, "client", "server", "server")
}
