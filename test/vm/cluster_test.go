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
// cgroup v2 and systemd.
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

// TestWholeCluster brings up a private local cluster on cgroup v2, with limits, and restores a save of it.
func TestWholeCluster(t *testing.T) {
	m := vm.Start(t, vm.Options{Files: []string{harness.Root("bin/thole.deb"), harness.Root("bin/bundle.tar"), harness.Root("bin/kubectl")}})
	m.Command("dpkg", "--install", vm.Share+"/thole.deb").Run(t)
	kubectl := func(args ...string) vm.Command {
		return m.Command(vm.Share+"/kubectl", append([]string{"--kubeconfig", "/var/lib/thole-clusters/thole/client/kubeconfig"}, args...)...)
	}
	create := []string{"cluster", "create", "--offline", "--workers", "0", "--bundle", vm.Share + "/bundle.tar"}
	// The first one only unpacks the images.
	m.Command("thole", append(create, "--no-config")...).Run(t)
	m.Command("thole", "cluster", "destroy").Run(t)
	m.Command("thole", append(create, "--private", "--cpus", "2", "--memory", "3Gi", "--publish", "8080:30080")...).Run(t)

	assert.Equal(t, "2 3Gi", kubectl("get", "nodes", "-o", "jsonpath={..capacity.cpu} {..capacity.memory}").Run(t))
	assert.Equal(t, "3221225472", m.Shell("systemctl daemon-reload; cat /sys/fs/cgroup/system.slice/thole-*-controlplane-1.scope/memory.max").Run(t))
	kubectl("run", "web", "--image", release.ToolboxImage, "--", "sh", "-c", "echo hello >/tmp/index.html; exec httpd -f -h /tmp").Run(t)
	kubectl("create", "service", "nodeport", "web", "--tcp=80", "--node-port=30080").Run(t)
	kubectl("label", "pod", "web", "app=web").Run(t)
	expectWeb := func() {
		harness.Eventually(t, func(t *assert.CollectT) {
			assert.Equal(t, "hello", kubectl("exec", "web", "--", "wget", "-T", "5", "-qO-", "http://web.default.svc.cluster.local").Run(t))
			assert.Contains(t, m.Command("bash", "-c", `exec 3<>/dev/tcp/127.0.0.1/8080; printf 'GET / HTTP/1.0\r\n\r\n' >&3; cat <&3`).Run(t), "hello")
		})
	}
	expectWeb()

	m.Command("thole", "cluster", "save", "thole", "web").Run(t)
	m.Command("thole", "cluster", "restore", "thole", "web").Run(t)
	expectWeb()
	assert.Empty(t, m.Shell("thole cluster destroy; thole cluster forget web; thole cluster clean; ls -d /var/lib/thole-clusters 2>/dev/null || true").Run(t))
}
