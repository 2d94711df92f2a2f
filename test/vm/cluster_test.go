//go:build e2e && vm

package vm_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/test/e2e/harness"
	"github.com/tholepin/thole/test/vm"
)

// standaloneWorker runs a pod with no control plane. One container exceeds its memory limit.
const standaloneWorker = `machine:
  kubelet: {skipNodeRegistration: true}
  pods:
    - apiVersion: v1
      kind: Pod
      metadata: {name: limited}
      spec:
        hostNetwork: true
        containers:
          - {name: calm, image: %[1]q, command: [sleep, "3600"], resources: {limits: {memory: 64Mi, cpu: 500m}}}
          - {name: greedy, image: %[1]q, command: [dd, if=/dev/zero, of=/dev/null, bs=100M, count=1], resources: {limits: {memory: 32Mi}}}
`

// TestLocalCluster takes a local node as far as a running pod, on a host with
// cgroup v2 and systemd. A control plane would add minutes under emulation.
func TestLocalCluster(t *testing.T) {
	m := vm.Launch(t, vm.Options{Files: []string{harness.Root("bin/thole.deb"), workerBundle(t), harness.Root("bin/talosctl")}})
	config := harness.Program("talosctl", "gen", "config", "lone", "https://10.5.0.9:6443", "--output-types", "worker", "--output", "-",
		"--with-cluster-discovery=false", "--kubernetes-version", release.KubernetesVersion, "--config-patch", fmt.Sprintf(standaloneWorker, release.ToolboxImage)).Run(t)
	m.Wait(t)
	m.WriteFile(t, "/root/worker.yaml", []byte(config))
	m.Command("dpkg", "--install", vm.Share+"/thole.deb").Run(t)
	t.Cleanup(func() {
		if t.Failed() {
			logs, _ := m.Shell(`tail -n 20 /var/lib/thole-clusters/thole/nodes/*/var/log/thole/*.log | cut -c-400`).Try()
			t.Log(logs)
		}
	})
	traces := m.Shell(`find /sys/fs/cgroup -name 'thole*' -o -name 'kubepods*'; systemctl list-units --all --no-legend 'thole*'
		ls /sys/class/net; nft list tables; cat /proc/sys/vm/overcommit_memory /proc/sys/kernel/panic`)
	before := traces.Run(t)

	m.Command("thole", "cluster", "create", "--offline", "--workers", "0", "--no-config", "--bundle", vm.Share+"/bundle.tar").Run(t)
	// The second boot asks systemd for a scope of the same name.
	m.Shell("thole cluster stop --kill; thole cluster start").Run(t)
	assert.Equal(t, "yes", m.Command("systemctl", "show", "--value", "--property", "Delegate", "thole-*.scope").Run(t))
	const bridgeFilter = "/proc/sys/net/bridge/bridge-nf-call-iptables"
	assert.Equal(t, "0::/init\n1", m.Command("thole", "cluster", "exec", "--", "cat", "/proc/self/cgroup", bridgeFilter).Run(t))
	assert.Equal(t, "0", m.Command("cat", bridgeFilter).Run(t), "the host's own bridges stay unfiltered")

	m.Command(vm.Share+"/talosctl", "apply-config", "--insecure", "--nodes", "10.5.0.2", "--file", "/root/worker.yaml").Run(t)
	pid := m.Command("timeout", "200", "sh", "-c", "until pgrep -xf 'sleep 3600'; do sleep 2; done").Run(t)
	assert.Regexp(t, `^0::/system.slice/thole-[^/]+\.scope/kubepods/`, m.Command("cat", "/proc/"+pid+"/cgroup").Run(t))
	// On a reload, systemd takes back the cgroup controllers that it has not delegated.
	assert.Equal(t, "67108864\n50000 100000", m.Shell("systemctl daemon-reload; cd /proc/"+pid+"/root/sys/fs/cgroup; cat memory.max cpu.max").Run(t))
	m.Command("timeout", "60", "sh", "-c", "until dmesg | grep 'Memory cgroup out of memory.*(dd)'; do sleep 2; done").Run(t)

	m.Command("thole", "cluster", "destroy").Run(t)
	harness.Eventually(t, func(t *assert.CollectT) { assert.Equal(t, before, traces.Run(t)) })
}
