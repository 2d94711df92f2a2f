//go:build e2e && long

package dist

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/test/e2e/harness"
)

// rpmRootScript makes a root in which rpm can run a package's scripts. Its systemctl
// only records each call.
const rpmRootScript = `cd "$1"
mkdir -p bin etc/systemd/system run/systemd/system
cp "$(command -v busybox)" bin
for program in sh grep basename dirname; do ln -s busybox bin/$program; done
printf '#!/bin/sh\necho "$@" >>/calls\n! [ -e /failing ]\n' >bin/systemctl
chmod +x bin/systemctl
printf 'root:x:0:0::/:/bin/sh\n' >etc/passwd
printf 'root:x:0:\n' >etc/group
: >calls`

// emptyRPM returns a package that has no files.
func emptyRPM(t *testing.T, name, version string, provides ...string) string {
	file := filepath.Join(t.TempDir(), name+".rpm")
	command(harness.Root(".cache/programs/nfpm"), "package", "--config", "-", "--target", file).
		With(fmt.Sprintf("{name: %s, version: %q, version_schema: none, arch: %s, provides: [%s]}", name, version, runtime.GOARCH, strings.Join(provides, ", "))).Run(t)
	return file
}

// TestRPM installs, upgrades and removes the RPM in an empty root.
func TestRPM(t *testing.T) {
	root, thole := t.TempDir(), releaseFile(t, runtime.GOARCH+".rpm")
	shell(rpmRootScript, root).Run(t)
	rpm := func(args ...string) harness.Command {
		return command("rpm", append([]string{"--root", root, "--dbpath", "/var/lib/rpm"}, args...)...)
	}
	write := func(path, text string) {
		require.NoError(t, os.MkdirAll(filepath.Dir(root+path), 0o755))
		require.NoError(t, os.WriteFile(root+path, []byte(text), 0o644))
	}
	const unit, restart = "/etc/systemd/system/thole.service", "try-restart thole.service\n"

	rpm("--install", emptyRPM(t, "base", "1", "ca-certificates", "conntrack-tools", "glibc", "grep", "iptables", "kmod", "nftables", "util-linux")).Run(t)
	assert.Contains(t, rpm("--install", thole).Fail(t), "(runc or crun) is needed")
	rpm("--install", "--test", thole, emptyRPM(t, "runc", "1")).Run(t)
	write(unit, "ExecStart=/usr/bin/thole agent\n")
	rpm("--install", thole, emptyRPM(t, "crun", "1")).Run(t)
	assert.Empty(t, read(t, root+"/calls"), "a first installation starts nothing")
	rpm("--verify", "thole").Run(t)
	assert.Contains(t, command(root+"/usr/bin/thole", "version").Run(t), releaseVersion(t))
	for path := range strings.Lines(rpm("--query", "--list", "thole").Run(t)) {
		assert.Contains(t, path, "thole", "the package owns a folder of the system's")
	}

	assert.Contains(t, rpm("--erase", "thole").Fail(t), "Run 'thole uninstall' first")
	assert.FileExists(t, root+"/usr/bin/thole")

	// A node does not keep the package from being replaced, and its agent is restarted.
	older := emptyRPM(t, "thole", "0~older")
	upgrade := func() (warnings string) {
		rpm("--upgrade", "--oldpackage", older).Run(t)
		assert.NoFileExists(t, root+"/usr/bin/thole")
		_, warnings, err := rpm("--upgrade", thole).Outputs()
		require.NoError(t, err, warnings)
		return warnings
	}
	assert.NotContains(t, upgrade(), "did not restart")
	assert.Equal(t, restart, read(t, root+"/calls"))
	write("/failing", "")
	assert.Contains(t, upgrade(), "The Thole agent did not restart")
	write(unit, "ExecStart=/usr/local/bin/thole agent\n")
	upgrade()
	assert.Equal(t, restart+restart, read(t, root+"/calls"), "another Thole's agent is left alone")

	write("/var/lib/thole-clusters/dev/cluster.json", `{"binary": "/usr/bin/thole"}`)
	assert.Contains(t, rpm("--erase", "thole").Fail(t), "Run 'thole cluster destroy dev' first")
	require.NoError(t, os.RemoveAll(root+"/var/lib/thole-clusters"))
	rpm("--erase", "thole").Run(t)
	assert.Empty(t, command("find", root+"/usr", "-name", "*thole*").Run(t))
}
