//go:build e2e && long

package dist

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/test/e2e/harness"
)

// emulator runs one arm64 program. That program cannot start another, which would take a
// binfmt handler for the whole machine, so no node runs under it.
const emulator = "qemu-aarch64"

// TestArm64 runs each program of the arm64 release. TestTarball also runs its client.
func TestArm64(t *testing.T) {
	prefix := unpack(t, "linux_arm64.tar.gz")
	emulated := func(program string, args ...string) harness.Command {
		return command(emulator, append([]string{prefix + "/" + program}, args...)...)
	}

	var v struct{ Version, Platform string }
	require.NoError(t, json.Unmarshal([]byte(emulated("bin/thole", "version", "-o", "json").Run(t)), &v))
	assert.Equal(t, releaseVersion(t), v.Version)
	assert.Equal(t, "linux/arm64", v.Platform)

	config := harness.Program("talosctl", "gen", "config", "arm", "https://192.0.2.1:6443", "--kubernetes-version", release.KubernetesVersion,
		"--output-types", "controlplane", "--output", "-").Run(t)
	emulated("bin/thole", "validate", "-").With(config).Run(t)
	assert.Contains(t, emulated("bin/thole", "validate", "-", "-p", "cluster: {network: {podSubnets: [10.96.0.0/16]}}").With(config).Fail(t), "10.96.0.0/12 overlaps")
	rendered := emulated("bin/thole", "render", "-").With(config).Run(t)
	assert.Contains(t, rendered, "kube-apiserver")
	assert.Equal(t, harness.Program("thole", "render", "-").With(config).Run(t), rendered)

	assert.Contains(t, emulated("libexec/thole/containerd", "config", "default").Run(t), "linux/arm64")
	assert.Contains(t, emulated("libexec/thole/containerd-shim-runc-v2", "-v").Run(t), "Version:")
	for _, name := range []string{"bridge", "host-local", "portmap", "loopback"} {
		plugin := emulated("libexec/thole/" + name)
		plugin.Env = []string{"CNI_COMMAND=VERSION"}
		assert.Contains(t, plugin.Run(t), "supportedVersions", name)
	}
}
