//go:build e2e

// Package uninstall takes a control plane off its host. The tests in test/vm do
// that to a worker, under systemd.
package uninstall

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

// stopAgent covers the program, so that the node's PID 1 cannot start it again.
const stopAgent = `
mkdir -p /var/tmp/bin; cp "$0" /var/tmp/bin/thole; ln -s "$(dirname "$0")/libexec" /var/tmp/bin/libexec; mount --bind /bin/false "$0"
for pid in $(busybox pidof thole); do [ $pid = 1 ] || { kill -9 $pid; while kill -0 $pid 2>/dev/null; do :; done; }; done`

func TestUninstallOfAControlPlane(t *testing.T) {
	c := harness.Create(t, localcluster.Options{Name: "uninstall", ControlPlanes: 2})
	last, first := c.IPs[0], c.IPs[1]
	shell := func(ip, script string) harness.Command {
		return c.OnNode(ip, "sh", "-ec", script, harness.Root("bin/thole"))
	}
	thole := func(ip, args string) harness.Command {
		return shell(ip, "/var/tmp/bin/thole "+args+" 2>&1")
	}
	expectGone := func(ip string) {
		t.Helper()
		c.OnNode(ip, "busybox", "pidof", "containerd", "containerd-shim-runc-v2", "etcd", "kubelet", "kubeprism", "kube-apiserver", "kube-proxy", "coredns").Fail(t)
		assert.Empty(t, shell(ip, `nft list tables; ls /sys/class/net | grep -vx -e lo -e eth0 || true; grep -e kubelet -e /run/thole -e netns /proc/mounts || true
			find /sys/fs/cgroup -name 'kubepods*'; ls -d /var/lib/kubelet /var/lib/thole/state /run/thole 2>/dev/null || true`).Run(t))
	}

	assert.Contains(t, shell(first, `"$0" install --maintenance-from 10.0.0.0/8`).Fail(t), "agent --maintenance-from=10.0.0.0/8")
	assert.Contains(t, shell(first, `"$0" uninstall --yes`).Fail(t), "stop it")
	harness.Eventually(t, func(t *assert.CollectT) { shell(first, "ls /var/lib/thole/snapshots/*.snapshot").Run(t) })
	config := shell(first, "cat /var/lib/thole/state/config.yaml").Run(t)

	shell(first, stopAgent).Run(t)
	t.Log(thole(first, "uninstall").With("yes\n").Run(t))
	expectGone(first)
	assert.NotContains(t, c.Talosctl(last, "--endpoints", last, "etcd", "members").Run(t), first)
	assert.True(t, config == shell(first, "cat /var/lib/thole/machine-config-*.yaml").Run(t), "the config that was kept differs")
	shell(first, "ls /var/lib/thole/snapshots/*.snapshot /var/lib/etcd/member.discarded/snap/db").Run(t)
	thole(first, "uninstall --yes --purge").Run(t)
	shell(first, "test ! -e /var/lib/thole; test ! -e /var/lib/etcd").Run(t)

	etcd := c.PIDs(t, last, "etcd")
	shell(last, stopAgent).Run(t)
	refusal := thole(last, "uninstall --yes --purge").Fail(t)
	assert.Contains(t, refusal, "only voting member")
	assert.Contains(t, refusal, "--force")
	require.Equal(t, etcd, c.PIDs(t, last, "etcd"))
	assert.Empty(t, c.Kubectl("get", "node", c.Nodes()[0].Name, "-o", "jsonpath={.spec.unschedulable}").Run(t))

	// Not even a config that the agent can no longer load holds back a forced one.
	shell(last, "echo 'damaged: [' >>/var/lib/thole/state/config.yaml").Run(t)
	report := thole(last, "uninstall --yes --force").Run(t)
	t.Log(report)
	shell(last, "ip -all netns delete; ls /var/lib/etcd/member.discarded/snap/db /var/lib/thole/machine-config-*.yaml").Run(t)
	harness.Eventually(t, func(t *assert.CollectT) { assert.Equal(t, "eth0\nlo", shell(last, "ls /sys/class/net").Run(t)) })
	expectGone(last)
}
