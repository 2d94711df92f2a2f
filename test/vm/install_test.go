//go:build e2e && vm

package vm_test

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/test/e2e/harness"
	"github.com/tholepin/thole/test/vm"
)

// hostSetupScript gives the VM a firewall with a rule of its own, a volume with a mount inside it,
// and substitutes for what a GPU's vendor installs.
const hostSetupScript = makeVolume + `
ufw allow 22/tcp; ufw --force enable
# ufw would set this at the next boot.
sysctl -q net.ipv4.conf.eth0.accept_redirects=0
mkdir -p /srv/volume/inner /etc/cdi; echo 'tmpfs /srv/volume/inner tmpfs defaults 0 0' >>/etc/fstab
systemctl daemon-reload; systemctl start srv-volume-inner.mount
printf '#!/bin/sh\necho "$@" >>/var/log/nvidia-calls\nexec runc "$@"\n' >/usr/local/bin/nvidia-container-runtime
chmod +x /usr/local/bin/nvidia-container-runtime
echo '{"cdiVersion": "0.6.0", "kind": "example.com/gpu", "devices": [{"name": "0", "containerEdits":
	{"env": ["GPU=injected"], "deviceNodes": [{"path": "/dev/gpu0", "hostPath": "/dev/zero"}]}}]}' >/etc/cdi/gpu.json`

var installation = []string{"install", "--config", configFile, "--bundle", vm.Share + "/bundle.tar", "--open-firewall"}

// TestInstall follows a worker from the package's installation to its removal.
func TestInstall(t *testing.T) {
	h := newHost(t, `machine: {network: {kubespan: {enabled: true}}}`, nextPackage(t), gpuPlugin(t))
	h.Shell(hostSetupScript).Run(t)
	before := h.state(t)
	h.Command("dpkg", "--install", vm.Share+"/thole.deb").Run(t)

	h.step(t, "refusals", h.refusals)
	require.True(t, h.step(t, "join", h.join))
	h.step(t, "pods", h.startPods)
	h.step(t, "limits", h.limits)
	h.step(t, "gpu", h.gpu)
	h.step(t, "install again", h.installAgain)
	h.step(t, "trials", h.trials)
	h.step(t, "restart and upgrade", h.restartAndUpgrade)
	h.step(t, "reboot", h.reboot)
	h.step(t, "uninstall", h.uninstall)
	h.expectRestored(t, before)
}

// nextPackage returns the same package under a later version.
func nextPackage(t *testing.T) string {
	dir := t.TempDir()
	harness.Command{Args: []string{"sh", "-ec", `cd "$1"; dpkg-deb --raw-extract "$0" root
		sed -i 's/^Version: .*/&+next/' root/DEBIAN/control; dpkg-deb -Znone --build root next.deb`, harness.Root("bin/thole.deb"), dir}}.Run(t)
	return filepath.Join(dir, "next.deb")
}

func gpuPlugin(t *testing.T) string {
	program := filepath.Join(t.TempDir(), "gpuplugin")
	harness.Command{Args: []string{"go", "build", "-C", harness.Root("."), "-tags", "vm", "-o", program, "./test/vm/gpuplugin"}, Env: []string{"CGO_ENABLED=0"}}.Run(t)
	return program
}

func (h host) refusals(t *testing.T) {
	assert.Contains(t, h.Command("thole", "install").Fail(t), "--maintenance-from")
	// This config is valid by itself, and is refused only by the checks on the node.
	h.Shell(`sed 's/^machine:/&\n    sysctls: {net.ipv4.ip_forward: "0"}/' ` + configFile + ` >/var/log/bad.yaml`).Run(t)
	assert.Contains(t, h.Command("thole", "install", "--config", "/var/log/bad.yaml").Fail(t), "machine.sysctls.net.ipv4.ip_forward")
	assert.Empty(t, h.Shell("ls -d /var/lib/thole /run/thole /etc/thole /etc/systemd/system/thole* 2>/dev/null || true").Run(t))

	h.Shell("mkdir -p /var/lib/thole/state; echo 999 >/var/lib/thole/state/format").Run(t)
	defer h.Shell("rm -r /var/lib/thole").Run(t)
	listing := h.Shell("find /var/lib/thole -printf '%p %M %T@\n'")
	newer := listing.Run(t)
	for _, args := range [][]string{installation, {"agent"}, {"uninstall", "--yes", "--purge", "--force"}} {
		assert.Contains(t, h.Command("thole", args...).Fail(t), "format 999")
	}
	assert.Equal(t, newer, listing.Run(t))
}

func (h host) join(t *testing.T) {
	h.thole(t, installation...)
	assert.Equal(t, "active", h.Command("systemctl", "is-active", "thole").Run(t))
	assert.Contains(t, h.Command("cat", "/etc/ufw/user.rules").Run(t), "--dport 50000", "ready means that the firewall is open")
	h.expectReady(t)
	harness.Eventually(t, func(t *assert.CollectT) {
		for _, ip := range []string{h.ip, h.cluster.IPs[0]} {
			assert.Equal(t, "up", h.cluster.Talosctl(ip, "get", "kubespanpeerstatuses", "-o", "jsonpath={.spec.state}").Run(t))
		}
	})
	assert.Contains(t, h.Command("ip", "-d", "link", "show", "kubespan").Run(t), "wireguard")
	assert.Contains(t, h.cluster.OnNode(h.cluster.IPs[0], "ip", "-d", "link", "show", "kubespan").Run(t), "tun")
	assert.True(t, h.reachable(50000))
	assert.Contains(t, h.Command("ufw", "status").Run(t), "Status: active")
}

func (h host) limits(t *testing.T) {
	assert.Equal(t, "67108864\n50000 100000", h.inServer("cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/cpu.max").Run(t))
	assert.Regexp(t, `^0::/kubepods\.slice/.*/cri-containerd-\w+\.scope$`, h.Shell("cat /proc/$(pidof -s httpd)/cgroup").Run(t))
	h.inServer("timeout 2 sh -c 'while :; do :; done' || true").Run(t)
	assert.Regexp(t, `nr_throttled [1-9]`, h.inServer("cat /sys/fs/cgroup/cpu.stat").Run(t))

	h.cluster.Kubectl("apply", "-f", "-").With(`{apiVersion: v1, kind: Pod, metadata: {name: greedy}, spec: {nodeName: vm, restartPolicy: Never, containers: [
		{name: main, image: "` + release.ToolboxImage + `", command: [dd, if=/dev/zero, of=/dev/null, bs=200M, count=1], resources: {limits: {memory: 32Mi}}}]}}`).Run(t)
	h.cluster.Kubectl("wait", "--for=jsonpath={.status.phase}=Failed", "--timeout=2m", "pod/greedy").Run(t)
	assert.Equal(t, "137", h.cluster.Kubectl("get", "pod", "greedy", "-o", "jsonpath={..terminated.exitCode}").Run(t))
	assert.Regexp(t, `Memory cgroup out of memory: Killed process \d+ \(dd\)`, h.Command("dmesg").Run(t))
}

const gpuPod = `
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: nvidia}, handler: nvidia}
---
{apiVersion: v1, kind: Pod, metadata: {name: gpu}, spec: {runtimeClassName: nvidia, restartPolicy: Never, containers: [
  {name: main, image: "` + release.ToolboxImage + `", command: [sh, -c, "echo $GPU; ls /dev/gpu0"], resources: {limits: {example.com/gpu: 1}}}]}}`

func (h host) gpu(t *testing.T) {
	h.Command("systemd-run", "--collect", "--unit=gpuplugin", vm.Share+"/gpuplugin").Run(t)
	defer h.Command("systemctl", "stop", "gpuplugin").Run(t)
	calls := h.Command("cat", "/var/log/nvidia-calls")
	assert.NotContains(t, calls.Run(t), "create", "other pods must not use the handler")
	h.cluster.Kubectl("apply", "-f", "-").With("---" + gpuPod).Run(t)
	h.cluster.Kubectl("wait", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=2m", "pod/gpu").Run(t)
	assert.Equal(t, "injected\n/dev/gpu0", h.cluster.Kubectl("logs", "gpu").Run(t))
	assert.Contains(t, calls.Run(t), "--systemd-cgroup create")
}

func (h host) agent(t require.TestingT) string {
	return h.Command("systemctl", "show", "--value", "--property=InvocationID", "thole").Run(t)
}

func (h host) installAgain(t *testing.T) {
	h.cluster.Patch(t, h.ip, "machine: {nodeLabels: {example.com/patched: kept}}")
	written := h.Shell("find /etc /var/lib/thole/state/config.yaml -printf '%p %T@\n'")
	agent, files := h.agent(t), written.Run(t)
	assert.Contains(t, h.thole(t, installation...), "nothing was changed")
	assert.Equal(t, agent, h.agent(t))
	assert.Equal(t, files, written.Run(t))
	assert.Contains(t, h.cluster.Talosctl(h.ip, "get", "mc", "-o", "yaml").Run(t), "example.com/patched")
}

// trials changes the kubelet twice. The first change stays, and the second, with which
// the kubelet exits, is rolled back.
func (h host) trials(t *testing.T) {
	h.cluster.Patch(t, h.ip, "machine: {kubelet: {extraConfig: {maxPods: 77}}}")
	h.cluster.Kubectl("wait", "--for=jsonpath={.status.capacity.pods}=77", "--timeout=3m", "node/vm").Run(t)
	h.expectReady(t)

	h.cluster.Patch(t, h.ip, "machine: {kubelet: {extraConfig: {systemReservedCgroup: /missing.slice, enforceNodeAllocatable: [pods, system-reserved]}}}")
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, h.cluster.Talosctl(h.ip, "get", "diagnostics", "-o", "jsonpath={.spec.message}").Run(t), "kubelet was rolled back")
	})
	h.cluster.Patch(t, h.ip, "machine: {kubelet: {extraConfig: {$patch: delete}}}")
	h.cluster.Kubectl("wait", "--for=jsonpath={.status.capacity.pods}=110", "--timeout=3m", "node/vm").Run(t)
	h.expectReady(t)
}

func (h host) restartAndUpgrade(t *testing.T) {
	processes := h.Command("pidof", "containerd", "kubelet", "kubeprism", "kube-proxy", "httpd")
	before := processes.Run(t)
	require.Len(t, strings.Fields(before), 5)
	for _, restart := range []vm.Command{
		h.Command("systemctl", "restart", "thole"),
		h.Command("systemctl", "kill", "--kill-whom=main", "--signal=KILL", "thole"),
		h.Command("dpkg", "--install", vm.Share+"/next.deb"),
		h.Command("thole", "install", "--talos-version", "1.13"),
	} {
		agent := h.agent(t)
		restart.Run(t)
		harness.Eventually(t, func(t *assert.CollectT) {
			assert.NotEqual(t, agent, h.agent(t))
			assert.Equal(t, "running", h.Command("systemctl", "show", "--value", "--property=StatusText", "thole").Run(t))
		})
		h.cluster.Settled(t, h.ip)
		assert.Equal(t, before, processes.Run(t))
	}
	assert.Contains(t, h.cluster.Talosctl(h.ip, "version").Run(t), "v1.13.")
	assert.Contains(t, h.Command("dpkg", "--remove", "thole").Fail(t), "thole uninstall")
	h.expectTraffic(t)
}

func (h host) reboot(t *testing.T) {
	h.Reboot(t)
	h.expectReady(t)
	h.expectTraffic(t)
	log := h.Command("cat", "/var/log/thole/machined.log").Run(t)
	assert.Equal(t, 1, strings.Count(log, "the host is going down"))
	assert.Contains(t, h.cluster.Kubectl("-n", "kube-system", "get", "pods", "-l", "app=server", "-o", "jsonpath={..message}").Run(t), "node shutdown")
}

// addOns creates what a CSI driver and a CNI might leave behind, and links to the volume, which an
// uninstall must not follow.
const addOns = `
stuck=/var/lib/kubelet/plugins/kubernetes.io/csi/example/globalmount
mkdir -p $stuck /var/lib/calico; mount --rbind /srv/volume $stuck; echo kept >/srv/volume/inner/file
ln -s /srv/volume /var/lib/kubelet/link; ln -s /srv/volume /var/lib/thole/programs/link
ip link add cilium_host type bridge`

func (h host) uninstall(t *testing.T) {
	h.Shell(addOns).Run(t)
	agent := h.agent(t)
	question := h.Command("thole", "uninstall", "--purge").With("n\n").Fail(t)
	assert.Contains(t, question, "ufw 50000/tcp")
	assert.Equal(t, agent, h.agent(t))

	report := h.thole(t, "uninstall", "--purge", "--yes")
	assert.NotContains(t, report, "warning:")
	assert.Equal(t, "true", h.cluster.Kubectl("get", "node", "vm", "-o", "jsonpath={.spec.unschedulable}").Run(t))
	assert.Empty(t, h.cluster.Kubectl("-n", "kube-system", "get", "pods", "-l", "app=server", "--field-selector=spec.nodeName=vm,status.phase=Running", "-o", "name").Run(t))
	assert.Equal(t, "hello from server\nkept", h.Shell("cat /srv/volume/site/index.html /srv/volume/inner/file; rm /srv/volume/inner/file").Run(t))

	commands := regexp.MustCompile(`(?m)^  (ip|rm|umount|nft|for) .*$`).FindAllString(report, -1)
	assert.Equal(t, []string{"  ip link delete cilium_host", "  rm -rf --one-file-system /var/lib/calico"}, commands)
	h.Shell(strings.Join(commands, "\n")).Run(t)
	assert.Contains(t, h.thole(t, "uninstall"), "nothing to remove")
}
