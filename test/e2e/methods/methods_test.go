//go:build e2e

// Package methods tests the commands that look at a node, the API under load,
// the renewal of certificates and the metrics, on one cluster of one node.
package methods

import (
	"archive/zip"
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

// node is the cluster's only one.
type node struct {
	*harness.Cluster
	ip, name string
}

func (n node) talosctl(args ...string) harness.Command { return n.Talosctl(n.ip, args...) }

func (n node) shell(script string) harness.Command { return n.OnNode(n.ip, "sh", "-ec", script) }

func (n node) client(t *testing.T) *client.Client {
	c, err := client.New(t.Context(), client.WithConfigFromFile(n.Talosconfig()))
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// processes returns the node's processes by name, and the agent as "agent".
func processes(ctx context.Context, t require.TestingT, c *client.Client) map[string]*machine.ProcessInfo {
	reply, err := c.Processes(ctx)
	require.NoError(t, err)
	found := map[string]*machine.ProcessInfo{}
	for _, process := range reply.Messages[0].Processes {
		if found[process.Command] = process; process.Ppid == 1 && strings.Contains(process.Args, "thole agent") {
			found["agent"] = process
		}
	}
	require.Contains(t, found, "agent")
	return found
}

func TestMethods(t *testing.T) {
	c := harness.Create(t, localcluster.Options{Name: "methods"})
	n := node{Cluster: c, ip: c.IPs[0], name: c.Nodes()[0].Name}
	// The machine's own kernel log is nothing that a test can know, or should show.
	n.shell(`echo '6,1,1000000,-;a line of the kernel' >/run/kmsg; mount --bind /run/kmsg /dev/kmsg
		mkdir -p /var/sample/folder; echo some text >/var/sample/folder/file; head -c 300000 /dev/zero >/var/sample/big`).Run(t)

	t.Run("commands", n.testCommands)
	t.Run("copy", n.testCopy)
	t.Run("config new", n.testReader)
	t.Run("image pull", n.testPull)
	t.Run("support", n.testSupport)
	t.Run("dashboard", n.testDashboard)
	t.Run("load", n.testLoad)
	t.Run("renewal", n.testRenewal)
	t.Run("metrics", n.testMetrics)
}

func (n node) testCommands(t *testing.T) {
	apiServer := "kube-system/kube-apiserver-" + n.name + ":kube-apiserver"
	for command, want := range map[string]string{
		"containers -k":                        apiServer + `:\w+ +\S+ +[1-9]\d* +CONTAINER_RUNNING`,
		"dmesg":                                `kern: +info: \[\S+Z\]: a line of the kernel$`,
		"get machinetype":                      `controlplane`,
		"image list":                           regexp.QuoteMeta(release.ToolboxImage) + ` +sha256:\w{64} +[1-9]`,
		"image list --namespace system":        `kubelet`,
		"inspect dependencies":                 `(?s)^digraph.*api-certificates`,
		"kubeconfig -":                         `client-certificate-data: `,
		"list -l /var/sample":                  `-rw-r--r-- +0 +0 +300000 .* big`,
		"list -r /var/sample":                  `folder/file`,
		"list /var/lib/etcd/member":            `wal`,
		"logs -k " + apiServer:                 `stderr F `,
		"logs machined":                        `starting`,
		"memory":                               n.ip + ` +[1-9]\d*`,
		"memory --verbose":                     `MemTotal: [1-9]\d* kB`,
		"mounts":                               `(?m)% +/var$`,
		"netstat -lp":                          `:2379 .* LISTEN +\d+/etcd`,
		"processes":                            `/kubelet .*--config=`,
		"read /proc/sys/kernel/random/boot_id": `^` + n.talosctl("get", "boots", "-o", "jsonpath={.spec.id}").Run(t) + `$`,
		"read /var/sample/folder/file":         `^some text$`,
		"service":                              `kubelet +Running +OK`,
		"stats -k":                             apiServer + `:\w+ +[1-9][\d.]* +[1-9]\d*`,
		"usage -d 1 /var/sample":               `(?s)folder.* 3\d{5} +\.$`,
		"version":                              regexp.QuoteMeta(release.TalosTag),
	} {
		t.Run(command, func(t *testing.T) {
			output := n.talosctl(strings.Fields(command)...).Run(t)
			assert.True(t, regexp.MustCompile(want).MatchString(output), "no %s in:\n%.3000s", want, output)
		})
	}

	for command, want := range map[string]string{
		"read /var/sample/missing": "no such file", "list /var/sample/missing": "no such file", "copy /var/sample/missing -": "no such file",
		"read /dev/null": "not a regular file", "netstat -k": "only the host's sockets", "time": "Unimplemented",
	} {
		t.Run(command, func(t *testing.T) { assert.Contains(t, n.talosctl(strings.Fields(command)...).Fail(t), want) })
	}
	t.Run("events", func(t *testing.T) {
		watch(t, n.talosctl("events", "--tail", "-1"), "ServiceStateEvent", "MachineStatusEvent")
	})
}

func (n node) testCopy(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "copy")
	n.talosctl("copy", "/var/sample", dir).Run(t)
	text, err := os.ReadFile(dir + "/folder/file")
	require.NoError(t, err)
	assert.Equal(t, "some text\n", string(text))
}

func (n node) testReader(t *testing.T) {
	path := filepath.Join(t.TempDir(), "talosconfig")
	n.talosctl("config", "new", "--roles", "os:reader", "--crt-ttl", "1h", path).Run(t)
	reader := func(args ...string) harness.Command { return n.talosctl(append(args, "--talosconfig", path)...) }

	assert.Contains(t, reader("list", "/var/sample").Run(t), "folder")
	listed := reader("processes").Run(t)
	assert.Contains(t, listed, "kube-apiserver")
	assert.NotContains(t, listed, "--")
	assert.NotContains(t, reader("list", "-l", "/proc/1").Run(t), "thole")
	for _, args := range [][]string{{"read", "/var/sample/big"}, {"list", "/var/lib/thole/state"}, {"dmesg"}, {"get", "mc"}, {"image", "pull", release.ToolboxImage}} {
		// Some commands print a node's error and still succeed.
		stdout, stderr, _ := reader(args...).Outputs()
		assert.Contains(t, stdout+stderr, "not authorized", args)
	}
}

func (n node) testSupport(t *testing.T) {
	path := filepath.Join(t.TempDir(), "support.zip")
	_, report, err := n.talosctl("support", "--output", path, "--num-workers", "2").Outputs()
	require.NoError(t, err, report)
	assert.NotContains(t, report, "with errors")
	archive, err := zip.OpenReader(path)
	require.NoError(t, err)
	defer archive.Close()

	all := map[string]string{}
	for _, file := range archive.File {
		content, err := file.Open()
		require.NoError(t, err)
		text, err := io.ReadAll(content)
		require.NoError(t, err)
		all[strings.TrimPrefix(file.Name, n.ip+"/")] = string(text)
	}
	for name, want := range map[string]string{
		"dmesg.log": "a line of the kernel", "controller-runtime.log": "starting", "processes": "etcd", "mounts": "/var", "io": "NAME",
		"service-logs/kubelet.log": n.name, "dependencies.dot": "digraph", "kubernetesResources/nodes.yaml": n.name,
	} {
		assert.Contains(t, all[name], want, name)
	}

	// People attach this file to bug reports.
	config := n.config(t)
	for name, text := range all {
		for _, secret := range []string{config.Machine().Security().Token(), config.Cluster().Token().Secret(), config.Cluster().Secret(), "PRIVATE KEY"} {
			assert.False(t, strings.Contains(text, secret), "%s has a secret", name)
		}
	}
}

func (n node) testDashboard(t *testing.T) {
	// The dashboard draws only on a terminal, which script provides.
	command := n.talosctl("dashboard", "--update-interval", "200ms")
	command.Args = []string{"script", "--quiet", "--command", "stty cols 220 rows 60; exec '" + strings.Join(command.Args, "' '") + "'", os.DevNull}
	command.Env = append(command.Env, "TERM=xterm", "SHELL=/bin/sh")
	watch(t, command, n.name, regexp.QuoteMeta(release.TalosTag), `[1-9][\d.]*GiB`, `PROCS[1-9]`, "Running", "Healthy", "alineofthekernel")
}

// cursorsAndBlanks are what a terminal program may write between any two letters.
var cursorsAndBlanks = regexp.MustCompile(`\x1b(\[[0-9;?]*[a-zA-Z]|\(B)|\s`)

// watch runs a command that does not end until it has shown the patterns, which have no blanks.
func watch(t *testing.T, command harness.Command, patterns ...string) {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience/6)
	defer cancel()
	cmd := command.Cmd(ctx)
	cmd.Stdin, cmd.Cancel = nil, func() error { return cmd.Process.Signal(os.Interrupt) }
	keys, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	defer func() {
		_, _ = io.WriteString(keys, "\x03")
		cancel()
		_ = cmd.Wait()
	}()

	var shown bytes.Buffer
	for buffer := make([]byte, 64<<10); len(patterns) > 0; {
		text := cursorsAndBlanks.ReplaceAllString(shown.String(), "")
		if regexp.MustCompile(patterns[0]).MatchString(text) {
			patterns = patterns[1:]
			continue
		}
		size, err := stdout.Read(buffer)
		require.NoError(t, err, "no %s in:\n%.4000s", patterns[0], text)
		shown.Write(buffer[:size])
	}
}
