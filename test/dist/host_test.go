//go:build e2e && long

package dist

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/test/e2e/harness"
)

const insideVariable = "THOLE_OWN_MOUNTS"

// TestMain replaces the process by one with mounts of its own.
func TestMain(m *testing.M) {
	if os.Getenv(insideVariable) == fmt.Sprint(os.Getpid()) {
		os.Exit(m.Run())
	}
	unshare, err := exec.LookPath("unshare")
	if err == nil {
		environment := append(os.Environ(), fmt.Sprint(insideVariable, "=", os.Getpid()))
		err = syscall.Exec(unshare, append([]string{"unshare", "--mount", "--propagation", "private"}, os.Args...), environment)
	}
	fmt.Fprintln(os.Stderr, "run the tests in a mount namespace:", err)
	os.Exit(1)
}

// host is this machine without any Thole, containerd or CNI plugin. What a test
// installs on it ends with the test.
type host struct {
	t      *testing.T
	bundle string
}

func newHost(t *testing.T) host {
	// The package's scripts would talk to the real systemd about it.
	require.NoFileExists(t, "/etc/systemd/system/thole.service", "this machine must not be a node")
	h := host{t: t, bundle: filepath.Join(t.TempDir(), "bundle.tar")}
	command("cp", harness.Root("bin/bundle.tar"), h.bundle).Run(t)
	for _, dir := range []string{"/usr", "/opt", "/var/lib"} {
		h.overlay(dir)
	}
	shell(`rm -rf /opt/cni /usr/lib/cni /usr/libexec/cni /usr/libexec/thole /usr/local/libexec/thole
		for dir in /usr/bin /usr/sbin /usr/local/bin /usr/local/sbin; do rm -f $dir/containerd* $dir/thole; done
		mkdir -p /var/lib/thole-clusters`).Run(t)
	// A node's disk cannot be on an overlay.
	h.mount("/var/lib/thole-clusters", "--bind", t.TempDir())
	return h
}

func (h host) mount(target string, args ...string) {
	command("mount", append(args, target)...).Run(h.t)
	h.t.Cleanup(func() { assert.NoError(h.t, syscall.Unmount(target, syscall.MNT_DETACH)) })
}

func (h host) overlay(dir string) {
	h.mount(dir, "-t", "overlay", "overlay", "-o", fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,index=off", dir, h.t.TempDir(), h.t.TempDir()))
}

func (h host) hideCheckout() {
	h.mount(harness.Root(""), "-t", "tmpfs", "tmpfs")
	require.NoFileExists(h.t, harness.Root("go.mod"))
}

func (h host) create(thole string, flags ...string) harness.Command {
	return command(thole, append([]string{"cluster", "create", "dist", "--offline", "--workers", "0", "--bundle", h.bundle, "--timeout", "5m"}, flags...)...)
}

// expectCluster leaves a healthy cluster called "dist", whose node runs that containerd.
func (h host) expectCluster(thole, containerd string) {
	t := h.t
	t.Cleanup(func() {
		if _, err := os.Stat(thole); err == nil {
			command(thole, "cluster", "destroy", "dist").Run(t)
		}
	})
	h.create(thole).Run(t)
	shell(`eval "$("$1" cluster env dist)"; "$1" health`, thole).Run(t)
	running := command(thole, "cluster", "exec", "dist", "--", "sh", "-c", "readlink /proc/[0-9]*/exe || true").Run(t)
	assert.Contains(t, strings.Fields(running), containerd)
}

type version struct {
	Version  string
	Programs []struct{ Name, Version, Path string }
	Problems []string
}

func (h host) version(thole string) (v version) {
	require.NoError(h.t, json.Unmarshal([]byte(command(thole, "version", "-o", "json").Run(h.t)), &v))
	assert.Contains(h.t, command(thole, "version").Run(h.t), v.Version)
	return v
}

// expectInstalled checks a complete Thole below a prefix, with the checkout gone.
func (h host) expectInstalled(prefix, wantVersion string) {
	containerd := command("go", "-C", harness.Root("tools"), "list", "-m", "-f", "{{.Version}}", "github.com/containerd/containerd/v2").Run(h.t)
	h.hideCheckout()

	v := h.version(prefix + "/bin/thole")
	assert.Equal(h.t, wantVersion, v.Version)
	require.Empty(h.t, v.Problems)
	assert.Equal(h.t, containerd, "v"+v.Programs[0].Version)
	for _, program := range v.Programs {
		if program.Name != "runc" {
			assert.Equal(h.t, prefix+"/libexec/thole/"+program.Name, program.Path)
		}
	}
	h.expectCluster(prefix+"/bin/thole", prefix+"/libexec/thole/containerd")
}

// command runs outside the checkout, and with no settings from the make above.
func command(program string, args ...string) harness.Command {
	return harness.Command{Args: append([]string{"env", "-C", "/", "-u", "THOLE_CLUSTER_DIR", "-u", "MAKEFLAGS", "-u", "VERSION", "-u", "PREFIX", "-u", "DESTDIR", program}, args...)}
}

func shell(script string, args ...string) harness.Command {
	return command("sh", append([]string{"-ec", script, "sh"}, args...)...)
}

// releaseFile returns the one file in dist/ with that ending.
func releaseFile(t *testing.T, ending string) string {
	matches, err := filepath.Glob(harness.Root("dist/thole_*_" + ending))
	require.NoError(t, err)
	require.Len(t, matches, 1, "run 'make dist'")
	return matches[0]
}
