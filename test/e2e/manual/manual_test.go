//go:build e2e

// Package manual runs the commands of the README and of the getting-started page:
// every block that is marked "sh", in order, in one shell for each page.
package manual

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/test/e2e/harness"
)

// preamble leaves out what make has done before any end-to-end test, and only
// checks that the other targets exist, as one of them runs this test.
const preamble = `
ip link set lo up
sudo() { "$@"; }
make() {
	case $1 in
	up | down) command make --old-file=setup --old-file=build --old-file=bundle --old-file=bin/thole "$@" ARGS=--offline ;;
	*) command make --dry-run "$@" >/dev/null ;;
	esac
}
set -x
`

var (
	shellBlock = regexp.MustCompile("(?ms)^```sh\n(.*?)^```$")
	// changesHost matches what would make a node of the machine that runs the tests.
	changesHost = regexp.MustCompile(`thole (agent|install|uninstall)\b|\b(dpkg|apt|apt-get|systemctl) `)
)

func TestREADME(t *testing.T) {
	output := runPage(t, "README.md")
	assert.Regexp(t, `thole-worker-1 +Ready`, output)
	assert.Contains(t, output, "waiting for all k8s nodes to report schedulable: OK")
}

func TestGettingStarted(t *testing.T) {
	output := runPage(t, "docs/getting-started.md")
	assert.Regexp(t, `demo-controlplane-1 +Ready`, output)
	assert.Contains(t, output, "\nhello from Thole\n")
	assert.Regexp(t, `demo-controlplane-1 +Ready.* lab\n`, output)
}

// runPage gives the page a network of its own, with no way out and with the
// addresses that it names free, and so spares the reader's own clusters too.
func runPage(t *testing.T, page string) string {
	text, err := os.ReadFile(harness.Root(page))
	require.NoError(t, err)
	var script strings.Builder
	for _, block := range shellBlock.FindAllSubmatch(text, -1) {
		script.Write(block[1])
	}
	require.NotRegexp(t, changesHost, script.String(), "mark a block that is for another host as console, not sh")

	home := t.TempDir()
	clusters := filepath.Join(home, "clusters")
	run := func(script string) (string, error) {
		ctx, cancel := context.WithTimeout(context.Background(), 2*harness.Patience)
		defer cancel()
		cmd := exec.CommandContext(ctx, "bash", "-euo", "pipefail", "-c", script)
		cmd.Dir, cmd.WaitDelay = harness.Root("."), time.Second
		cmd.Env = append(os.Environ(), "HOME="+home, "TMPDIR="+home, "THOLE_CLUSTER_DIR="+clusters, "KUBECONFIG=", "TALOSCONFIG=")
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Setpgid: true}
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
		output, err := cmd.CombinedOutput()
		return string(output), err
	}
	t.Cleanup(func() {
		left, _ := filepath.Glob(filepath.Join(clusters, "*", "cluster.json"))
		assert.Empty(t, left, "the page leaves a cluster")
		for _, record := range left {
			output, err := run("bin/thole cluster destroy " + filepath.Base(filepath.Dir(record)))
			assert.NoError(t, err, output)
		}
	})

	output, err := run(preamble + script.String())
	t.Log(output)
	require.NoError(t, err)
	return output
}
