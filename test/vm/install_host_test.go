//go:build e2e && vm

package vm_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
	"github.com/tholepin/thole/test/vm"
)

// host is a VM that is to be in one Kubernetes cluster with the node of a local cluster.
type host struct {
	*vm.Machine
	cluster *harness.Cluster
	ip      string
}

// configFile is the host's machine config, in the VM.
const configFile = "/root/config.yaml"

const ownDiscovery = `cluster: {discovery: {enabled: true, registries: {kubernetes: {disabled: false}, service: {disabled: true}}}}`

// newHost returns a worker that is to join a local control plane.
func newHost(t *testing.T, patch string, files ...string) host {
	m := vm.Launch(t, vm.Options{Files: append(files, harness.Root("bin/thole.deb"), workerBundle(t))})
	c := harness.Create(t, localcluster.Options{Name: "install", Patches: []string{patch}})
	m.Attach(t, c)

	dir := t.TempDir()
	first, secrets, config := filepath.Join(dir, "controlplane.yaml"), filepath.Join(dir, "secrets.yaml"), filepath.Join(dir, "worker.yaml")
	require.NoError(t, os.WriteFile(first, []byte(c.OnNode(c.IPs[0], "cat", "/var/lib/thole/state/config.yaml").Run(t)), 0o600))
	harness.Program("talosctl", "gen", "secrets", "--from-controlplane-config", first, "-o", secrets).Run(t)
	harness.Program("talosctl", "gen", "config", c.Name(), "https://"+c.IPs[0]+":6443", "--with-secrets", secrets, "--output-types", "worker", "-o", config,
		"--kubernetes-version", release.KubernetesVersion, "--config-patch", ownDiscovery, "--config-patch", patch).Run(t)
	return configuredHost(t, m, c, config)
}

// configuredHost copies a machine config into an attached VM.
func configuredHost(t *testing.T, m *vm.Machine, c *harness.Cluster, config string) host {
	text, err := os.ReadFile(config)
	require.NoError(t, err)
	m.WriteFile(t, configFile, text)
	return host{Machine: m, cluster: c, ip: m.Address.String()}
}

const diagnosis = `set +e; exec 2>&1; systemctl status --no-pager -n 0 thole; journalctl --no-pager -u thole -n 25 -o cat | cut -c-300
tail -n 8 /var/log/thole/containerd.log /var/log/thole/kubelet.log | cut -c-400; uptime; wg; journalctl --no-pager -k -n 8; true`

// step is a subtest that shows the node's state if it fails.
func (h host) step(t *testing.T, name string, test func(*testing.T)) bool {
	began := time.Now()
	if t.Run(name, test) {
		t.Logf("%s took %s", name, time.Since(began).Round(time.Second))
		return true
	}
	node, _ := h.Shell(diagnosis).Try()
	objects, _ := h.cluster.Kubectl("get", "nodes,pods", "--all-namespaces", "-o", "wide").Try()
	diagnostics, _ := h.cluster.Talosctl(h.ip, "get", "diagnostics", "-o", "jsonpath={.spec}").Try()
	t.Logf("after %q:\n%s\n%s\n%s", name, node, objects, diagnostics)
	return false
}

// thole returns all that a command prints. It must succeed.
func (h host) thole(t *testing.T, args ...string) string {
	t.Helper()
	stdout, stderr, err := h.Command("thole", args...).Outputs()
	require.NoError(t, err, stdout+stderr)
	t.Logf("thole %s\n%s%s", strings.Join(args, " "), stdout, stderr)
	return stdout + stderr
}

// hostStateScript prints the state of the host that an uninstall must restore. It leaves out
// counters, whatever changes at each boot, the logs, dpkg's own records, and firewalld's
// files, among which it keeps a copy of each zone that was changed.
const hostStateScript = `
show() { sed "s/^/$1: /"; }
ip -o link | cut -d' ' -f2-5 | show link
ip -o addr | awk '{print $2, $4}' | show address
{ ip route show table all; ip -4 rule; ip -6 rule; } | show route
nft --stateless list ruleset | awk '$1 == "table" {t = $2 " " $3} $1 == "chain" {c = $2} NF && $1 != "}" {print t, ($1 == "table" ? "" : c), $0}' | show rule
findmnt -rno TARGET,FSTYPE,PROPAGATION | show mount
find /sys/fs/cgroup -type d | show cgroup
systemctl list-units --all --plain --no-legend 'thole*' 'kubepods*' 'cri-*' | show unit
ps --deselect --ppid 2 -o comm= | grep -E 'thole|containerd|etcd|kube|httpd|pause|coredns' | show process
sysctl -a 2>/dev/null | grep -Ev '^(fs\.(dentry-state|file-nr|inode-|quota|aio-nr)|kernel\.(random|ns_last_pid|pty\.nr|perf_event_max_sample_rate)|vm\.user_reserve_kbytes)|(_key|_count) =' | show sysctl
find / /run -xdev \( -path /var/log -o -path /var/lib/dpkg -o -path /etc/firewalld -o -path /run/log -o -path /run/systemd -o -path /run/udev -o -name 'systemd-private-*' \) -prune \
	-o -type f -printf '%p %M %U %s\n' -o -printf '%p %M %U %l\n' | show file
find /etc /srv -path /etc/firewalld -prune -o -type f -exec cksum {} + | show content`

func (h host) state(t require.TestingT) []string {
	lines := strings.Split(h.Shell(hostStateScript).Run(t), "\n")
	slices.Sort(lines)
	return lines
}

// expectRestored purges the package, and compares the host with an earlier state.
func (h host) expectRestored(t *testing.T, before []string) {
	h.Command("dpkg", "--purge", "thole").Run(t)
	if left := differences(before, h.state(t)); left != "" {
		t.Errorf("the host is not as it was:\n%s", left)
	}
}

// differences marks removed lines with "-", and added lines with "+".
func differences(before, after []string) string {
	var text strings.Builder
	for _, side := range []struct {
		mark         string
		lines, other []string
	}{{"-", before, after}, {"+", after, before}} {
		for _, line := range side.lines {
			if _, found := slices.BinarySearch(side.other, line); !found {
				fmt.Fprintln(&text, side.mark, line)
			}
		}
	}
	return text.String()
}

func (h host) expectReady(t *testing.T) {
	t.Helper()
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, "True", h.cluster.Kubectl("get", "node", "vm", "-o", `jsonpath={.status.conditions[?(@.type=="Ready")].status}`).Run(t))
	})
	h.cluster.Settled(t, h.ip)
}

// limitedServer has a volume that the kubelet mounts below its own folder.
const limitedServer = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: server, namespace: kube-system}
spec:
  selector: {matchLabels: {app: server}}
  template:
    metadata: {labels: {app: server}}
    spec:
      nodeSelector: {kubernetes.io/hostname: vm}
      tolerations: [{key: node-role.kubernetes.io/control-plane}]
      terminationGracePeriodSeconds: 1
      volumes: [{name: data, hostPath: {path: /srv/volume}}]
      containers:
      - name: web
        image: ` + release.ToolboxImage + `
        command: [httpd, -f, -p, "8080", -h, /data]
        ports: [{containerPort: 8080, hostPort: 8088}]
        volumeMounts: [{name: data, mountPath: /data, subPath: site}]
        resources: {limits: {memory: 64Mi, cpu: 500m}}
---
apiVersion: v1
kind: Service
metadata: {name: server, namespace: kube-system}
spec: {selector: {app: server}, ports: [{port: 80, targetPort: 8080}]}`

const makeVolume = `mkdir -p /srv/volume/site; echo 'hello from server' >/srv/volume/site/index.html`

func (h host) inServer(script string) harness.Command {
	return h.cluster.Kubectl("-n", "kube-system", "exec", "deployment/server", "--", "sh", "-ec", script)
}

// startPods runs the server in the VM, and a pod "client" on the local node.
func (h host) startPods(t *testing.T) {
	h.cluster.Kubectl("apply", "-f", "-").With(limitedServer).Run(t)
	h.cluster.WebPod(t, "client", h.cluster.Nodes()[0].Name)
	h.cluster.Kubectl("expose", "pod", "client", "--port=80", "--target-port=8080").Run(t)
	h.expectTraffic(t)
}

// expectTraffic sends requests through the VM's firewall in both directions, to the names of
// Services.
func (h host) expectTraffic(t *testing.T) {
	t.Helper()
	h.cluster.ExpectWeb(t, "client", "server.kube-system.svc.cluster.local", "server")
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, "hello from client", h.inServer("timeout 5 wget -qO- http://client.default.svc.cluster.local").Run(t))
	})
}

// reachable connects to a port of the VM from the test's machine, which is not a node.
func (h host) reachable(port int) bool {
	_, err := harness.Command{Args: []string{"timeout", "3", "bash", "-c", fmt.Sprintf(": </dev/tcp/%s/%d", h.ip, port)}}.Try()
	return err == nil
}
