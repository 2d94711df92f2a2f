//go:build e2e && long

// Package clients runs each supported talosctl, and the calls of the Terraform provider, against
// one cluster. "make clients" builds the newer two talosctls.
package clients

import (
	"archive/zip"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

// talosctl is a program in bin/, and the version that it must report.
type talosctl struct{ program, tag string }

var (
	talosctl12 = talosctl{"talosctl", "v1.12.6"}
	talosctl13 = talosctl{"talosctl-1.13", "v1.13.9"}
	talosctl14 = talosctl{"talosctl-1.14", "v1.14.1"}
	talosctls  = []talosctl{talosctl12, talosctl13, talosctl14}
)

// cluster has a control plane and a worker. Calls for the worker go through the control plane.
type cluster struct {
	*harness.Cluster
	cp, worker string
	// configs is the folder of controlplane.yaml and worker.yaml.
	configs string
}

func (c cluster) run(client talosctl, nodes string, args ...string) harness.Command {
	return c.Command(client.program, append([]string{"--nodes", nodes}, args...)...)
}

func (c cluster) both() string { return c.cp + "," + c.worker }

func TestClients(t *testing.T) {
	created := harness.Create(t, localcluster.Options{Name: "clients", Workers: 1, NoConfig: true})
	c := cluster{Cluster: created, cp: created.IPs[0], worker: created.IPs[1], configs: t.TempDir()}
	c.terraformCreates(t)
	// A worker is ready before its first pod runs, and the commands must list one.
	harness.Eventually(t, func(t *assert.CollectT) { assert.NotEmpty(t, c.Containers(t, c.worker)) })

	for _, client := range talosctls {
		t.Run("day two with "+client.tag, func(t *testing.T) {
			t.Run("look", func(t *testing.T) { c.look(t, client) })
			t.Run("change", func(t *testing.T) { c.change(t, client) })
			t.Run("reboot and support", func(t *testing.T) { c.rebootAndSupport(t, client) })
			t.Run("health", func(t *testing.T) { c.health(t, client) })
		})
	}
	t.Run("images", c.images)
	t.Run("upgrade-k8s", c.upgrades)
	t.Run("Terraform destroys", c.terraformDestroys)
}

func (c cluster) look(t *testing.T, client talosctl) {
	assert.Contains(t, harness.Program(client.program, "version", "--client").Run(t), client.tag)
	toolbox := regexp.QuoteMeta(release.ToolboxImage)
	for command, want := range map[string]string{
		"containers -k":                      `kube-proxy.*CONTAINER_RUNNING`,
		"get disks":                          `Disk +\w+ +\d+ +[\d.]+ .?B`,
		"get machinestatus":                  `running`,
		"get mc v1alpha1 -o yaml":            `kubelet`,
		"get members":                        regexp.QuoteMeta(c.Nodes()[1].Name),
		"image list":                         toolbox + ` +sha256:\w{64} +[1-9]`,
		"image pull " + release.ToolboxImage: ``,
		"list /var/lib/thole":                `state`,
		"logs kubelet":                       `Kubelet version`,
		"memory":                             `[1-9]\d* +[1-9]\d*`,
		"mounts":                             `(?m)% +/var$`,
		"netstat -l":                         `:50000 .* LISTEN`,
		"processes":                          `/kubelet .*--config=`,
		"service":                            `kubelet +Running +OK`,
		"stats -k":                           `kube-proxy:\w+ +[1-9]`,
		"usage -a -d 1 /var/log/thole":       `machined.log`,
		"version":                            `\+thole`,
	} {
		output, err := c.run(client, c.both(), strings.Fields(command)...).Try()
		assert.NoError(t, err)
		assert.True(t, regexp.MustCompile(want).MatchString(output), "%s shows no %s:\n%.2000s", command, want, output)
		if want != "" {
			assert.True(t, strings.Contains(output, c.cp) && strings.Contains(output, c.worker), "%s does not name both nodes:\n%.2000s", command, output)
		}
	}
	for command, want := range map[string]string{
		"etcd members": c.Nodes()[0].Name, "etcd status": c.cp, "etcd alarm list": "", "etcd defrag": "", "get manifests": "kube-proxy",
		"etcd snapshot " + filepath.Join(t.TempDir(), "snapshot"): "snapshot info", "config new --roles os:reader " + filepath.Join(t.TempDir(), "talosconfig"): "",
		"inspect dependencies": "digraph", "kubeconfig -": "client-certificate-data", "read /proc/version": "Linux",
	} {
		assert.Contains(t, c.run(client, c.cp, strings.Fields(command)...).Run(t), want, command)
	}
}

func (c cluster) change(t *testing.T, client talosctl) {
	label := func(want string) {
		harness.Eventually(t, func(t *assert.CollectT) {
			assert.Equal(t, want, c.Kubectl("get", "node", c.Nodes()[1].Name, "-o", "jsonpath={.metadata.labels.client}").Run(t))
		})
	}
	c.run(client, c.worker, "patch", "mc", "--patch", "machine: {nodeLabels: {client: "+client.tag+"}}").Run(t)
	label(client.tag)
	c.run(client, c.worker, "apply-config", "--file", filepath.Join(c.configs, "worker.yaml")).Run(t)
	label("")
	assert.Contains(t, c.run(client, c.worker, "patch", "mc", "--patch", "machine: {kubelet: {extraArgs: {config: /x}}}").Fail(t), "machine.kubelet.extraArgs")

	before := c.PIDs(t, c.worker, "kubelet")
	c.run(client, c.worker, "service", "kubelet", "restart").Run(t)
	harness.Eventually(t, func(t *assert.CollectT) { assert.NotEqual(t, before, c.PIDs(t, c.worker, "kubelet")) })
	c.Settled(t, c.worker)
}

// rebootAndSupport collects a support bundle while the node has the stopped sandboxes of its last boot.
func (c cluster) rebootAndSupport(t *testing.T, client talosctl) {
	c.run(client, c.worker, "reboot", "--wait", "--timeout", harness.Patience.String()).Run(t)
	c.Settled(t, c.worker)
	// The machine's own kernel log is nothing that a test should collect.
	for _, ip := range c.IPs {
		c.OnNode(ip, "sh", "-ec", "echo '6,1,1000000,-;a line' >/run/kmsg; mount --bind /run/kmsg /dev/kmsg").Run(t)
	}
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Regexp(t, `kube-proxy.*CONTAINER_RUNNING`, c.Talosctl(c.worker, "containers", "-k").Run(t))
	})

	path := filepath.Join(t.TempDir(), "support.zip")
	args := []string{"support", "--output", path, "--num-workers", "2"}
	if client == talosctl14 {
		args = append(args, "--no-encryption")
	}
	_, report, err := c.run(client, c.both(), args...).Outputs()
	require.NoError(t, err, report)
	assert.NotContains(t, report, "with errors")
	archive, err := zip.OpenReader(path)
	require.NoError(t, err)
	defer archive.Close()
	assert.True(t, slices.ContainsFunc(archive.File, func(file *zip.File) bool {
		return strings.HasPrefix(file.Name, c.worker) && strings.HasSuffix(file.Name, "-exited.log")
	}), "the bundle has no log from a stopped sandbox")
}

func (c cluster) health(t *testing.T, client talosctl) {
	args := []string{"health", "--wait-timeout", harness.Patience.String(), "--control-plane-nodes", c.cp, "--worker-nodes", c.worker}
	c.run(client, c.cp, args...).Run(t)

	// The newer clients skip these checks if the resources that they read say so, or are missing.
	_, report, err := c.run(client, c.cp, append(args, "--server=false")...).Outputs()
	require.NoError(t, err, report)
	for _, check := range []string{"etcd to be healthy", "kubelet to be healthy", "all k8s nodes to report ready", "coredns to report ready"} {
		assert.Contains(t, report, check+": OK")
	}
}

// reportVersion restarts the agents with another Talos version to report.
func (c cluster) reportVersion(t *testing.T, minor string) {
	for _, ip := range c.IPs {
		c.OnNode(ip, "sh", "-ec", fmt.Sprintf("mkdir -p /etc/thole; echo 'talos-version: %s' >/etc/thole/agent.yaml", minor)).Run(t)
		require.True(t, c.Crash(ip, "agent"))
		harness.Eventually(t, func(t *assert.CollectT) {
			assert.Regexp(t, "v"+regexp.QuoteMeta(minor)+`\.\d+\+thole`, c.Talosctl(ip, "version").Run(t))
		})
		c.Settled(t, ip)
	}
}

func (c cluster) config(t *testing.T, name string) []byte {
	text, err := os.ReadFile(filepath.Join(c.configs, name))
	require.NoError(t, err)
	return text
}
