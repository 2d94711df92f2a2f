//go:build e2e && vm

package vm_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
	"github.com/tholepin/thole/test/vm"
)

// patience allows for importing the images and starting a control plane under emulation.
const patience = 20 * time.Minute

// fullDisk lets a local node take pods on a disk that is nearly full.
const fullDisk = `machine: {kubelet: {extraConfig: {imageGCHighThresholdPercent: 100, evictionHard: {nodefs.available: 0%, imagefs.available: 0%}}}}`

// controlPlane is a host whose cluster's other node, a local one, is a worker.
type controlPlane struct {
	host
	workerConfig string
}

// TestControlPlane follows a control plane from the package's installation to its removal,
// on Debian 13 with crun and firewalld. The clients and a worker are outside that firewall.
func TestControlPlane(t *testing.T) {
	c := newControlPlane(t)
	zones := c.Shell("firewall-cmd --list-all-zones; firewall-cmd --permanent --list-all-zones")
	// crun makes its folder in /run whenever it is run, even to print its version.
	c.Shell(makeVolume + "; crun --version; firewall-cmd --permanent --add-port=8443/tcp; firewall-cmd --reload").Run(t)
	before, zonesBefore := c.state(t), zones.Run(t)
	c.Command("dpkg", "--install", vm.Share+"/thole.deb").Run(t)

	require.True(t, c.step(t, "install", c.install))
	require.True(t, c.step(t, "bootstrap", c.bootstrap))
	c.step(t, "pods", c.pods)
	c.step(t, "reboot", c.reboot)
	c.step(t, "uninstall", c.uninstall)

	assert.Equal(t, zonesBefore, zones.Run(t))
	// firewalld keeps the empty chains of a zone that was once in use, until it reloads.
	c.Command("firewall-cmd", "--reload").Run(t)
	c.expectRestored(t, before)
}

func newControlPlane(t *testing.T) controlPlane {
	m := vm.Launch(t, vm.Options{System: vm.Debian13, Files: []string{harness.Root("bin/thole.deb"), harness.Root("bin/bundle.tar")}})
	c := harness.Create(t, localcluster.Options{Name: "controlplane", NoConfig: true})
	m.Attach(t, c)

	dir, ip := t.TempDir(), m.Address.String()
	harness.Program("talosctl", "gen", "config", c.Name(), "https://"+ip+":6443", "--output", dir, "--kubernetes-version", release.KubernetesVersion,
		"--config-patch", ownDiscovery, "--config-patch-worker", fullDisk).Run(t)
	c.Command("talosctl", "config", "merge", filepath.Join(dir, "talosconfig")).Run(t)
	c.Command("talosctl", "config", "endpoint", ip).Run(t)
	return controlPlane{host: configuredHost(t, m, c, filepath.Join(dir, "controlplane.yaml")), workerConfig: filepath.Join(dir, "worker.yaml")}
}

func (c controlPlane) install(t *testing.T) {
	c.Shell("command -v runc").Fail(t)
	assert.Regexp(t, `firewall-cmd .*--add-port=6443/tcp`, c.thole(t, "doctor", "--config", configFile))

	c.Command("systemd-run", "--collect", "--unit=listener", "--socket-property=ListenStream=6443", "true").Run(t)
	assert.False(t, c.reachable(6443), "firewalld must block a port that is not opened")
	c.Command("systemctl", "stop", "listener.socket").Run(t)

	c.thole(t, installation...)
	assert.True(t, c.reachable(50000), "ready means that the firewall is open")
}

func (c controlPlane) bootstrap(t *testing.T) {
	require.EventuallyWithT(t, func(t *assert.CollectT) { c.cluster.Talosctl(c.ip, "bootstrap").Run(t) }, patience, time.Second)
	c.cluster.Talosctl(c.ip, "kubeconfig", c.cluster.Kubeconfig()).Run(t)
	c.cluster.Talosctl(c.cluster.IPs[0], "apply-config", "--insecure", "--file", c.workerConfig).Run(t)
	c.expectHealthy(t)
}

func (c controlPlane) expectHealthy(t *testing.T) {
	t.Helper()
	c.cluster.Command("thole", "health", "--timeout", patience.String(), "--control-plane-nodes", c.ip, "--worker-nodes", c.cluster.IPs[0]).Run(t)
}

func (c controlPlane) pods(t *testing.T) {
	c.startPods(t)
	assert.Equal(t, "67108864\n50000 100000", c.inServer("cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/cpu.max").Run(t))
	assert.Regexp(t, `^0::/kubepods\.slice/.*/cri-containerd-\w+\.scope`, c.Shell("cat /proc/$(pidof -s kube-apiserver)/cgroup").Run(t))

	// A reload builds firewalld's rules afresh, from its permanent configuration.
	c.Command("firewall-cmd", "--reload").Run(t)
	c.expectTraffic(t)
}

func (c controlPlane) reboot(t *testing.T) {
	c.cluster.Kubectl("create", "configmap", "kept", "--from-literal=written=before").Run(t)
	c.Reboot(t)
	c.expectHealthy(t)
	assert.Equal(t, "before", c.cluster.Kubectl("get", "configmap", "kept", "-o", "jsonpath={.data.written}").Run(t))
	c.expectTraffic(t)
}

func (c controlPlane) uninstall(t *testing.T) {
	assert.Contains(t, c.Command("thole", "uninstall", "--yes").Fail(t), "--force", "etcd's last member must not leave")
	assert.Equal(t, "active", c.Command("systemctl", "is-active", "thole").Run(t))

	report := c.thole(t, "uninstall", "--yes", "--force")
	assert.NotContains(t, report, "warning:")
	assert.Contains(t, report, "/var/lib/etcd/member.discarded")
	c.thole(t, "uninstall", "--yes", "--purge")
}
