//go:build e2e && long

// Package dist tests each way of getting Thole, on the files of 'make dist' and on
// the last commit. 'make test-dist' runs it.
package dist

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/test/e2e/harness"
)

const tarball = "linux_" + runtime.GOARCH + ".tar.gz"

// releaseVersion is the version that make gave the release files.
func releaseVersion(t *testing.T) string {
	if given := os.Getenv("VERSION"); given != "" {
		return given
	}
	return command("git", "-C", harness.Root(""), "describe", "--tags", "--always", "--dirty").Run(t)
}

func TestTarball(t *testing.T) {
	h, native, arm64 := newHost(t), unpack(t, tarball), unpack(t, "linux_arm64.tar.gz")
	h.expectInstalled(native, releaseVersion(t))

	t.Run("the arm64 client", func(t *testing.T) {
		shell(`eval "$("$1" cluster env dist)"; "$2" "$3" health`, native+"/bin/thole", emulator, arm64+"/bin/thole").Run(t)
	})
}

// unpack returns the prefix of a release's tarball.
func unpack(t *testing.T, ending string) string {
	archive, dir := releaseFile(t, ending), t.TempDir()
	command("tar", "-xf", archive, "-C", dir).Run(t)
	return filepath.Join(dir, strings.TrimSuffix(filepath.Base(archive), ".tar.gz"))
}

func TestDebianPackage(t *testing.T) {
	h := newHost(t)
	command("dpkg", "--log=/dev/null", "--install", releaseFile(t, runtime.GOARCH+".deb")).Run(t)
	h.expectInstalled("/usr", releaseVersion(t))

	remove := command("dpkg", "--log=/dev/null", "--remove", "thole")
	assert.Contains(t, remove.Fail(t), "Run 'thole cluster destroy dist' first")
	command("/usr/bin/thole", "cluster", "destroy", "dist").Run(t)
	remove.Run(t)
	assert.NoFileExists(t, "/usr/bin/thole")
	assert.NoDirExists(t, "/usr/libexec/thole")
}

func TestMakeInstall(t *testing.T) {
	h, clone, staged := newHost(t), t.TempDir(), filepath.Join(t.TempDir(), "a folder")
	shell(`git clone -q "file://$1" "$2"; cd "$2"; git tag --no-sign v0.99.0; make install DESTDIR="$3" PREFIX=/opt/thole`, harness.Root(""), clone, staged).Run(t)
	assert.FileExists(t, staged+"/opt/thole/libexec/thole/containerd")
	assert.NoDirExists(t, "/opt/thole")

	command("make", "-C", clone, "install").Run(t)
	require.NoError(t, os.RemoveAll(clone))
	h.expectInstalled("/usr/local", "v0.99.0")
}

func TestGoInstall(t *testing.T) {
	h, programs := newHost(t), t.TempDir()
	command("tar", "-xf", releaseFile(t, tarball), "-C", programs, "--strip-components=3", "--wildcards", "*/libexec/thole").Run(t)
	thole := h.goInstall("v0.99.0")
	h.hideCheckout()

	v := h.version(thole)
	assert.Equal(t, "v0.99.0", v.Version)
	for _, said := range []string{strings.Join(v.Problems, "\n"), h.create(thole).Fail(t)} {
		assert.Contains(t, said, "find containerd: ")
		assert.Contains(t, said, "find containerd-shim-runc-v2: ")
		assert.Contains(t, said, "find the CNI plugins bridge, host-local, portmap: ")
		assert.NotContains(t, said, "find runc")
	}
	assert.NotContains(t, h.create(thole, "--config-patch", "cluster: {network: {cni: {name: none}}}").Fail(t), "CNI")

	// These are the places that the makers' own instructions name.
	shell(`cd "$1"; cp containerd* /usr/local/bin; install -D -t /opt/cni/bin bridge portmap`, programs).Run(t)
	assert.Contains(t, h.create(thole).Fail(t), "find the CNI plugins host-local: not in /opt/cni/bin;")
	command("cp", programs+"/host-local", "/opt/cni/bin").Run(t)
	assert.Empty(t, h.version(thole).Problems)
	h.expectCluster(thole, "/usr/local/bin/containerd")
}

// goInstall publishes the last commit in a module proxy of its own, and installs it.
func (h host) goInstall(version string) (thole string) {
	// The made-up version must not stay in Go's cache.
	h.overlay(command("go", "env", "GOMODCACHE").Run(h.t))
	bin := h.t.TempDir()
	shell(`module=github.com/tholepin/thole
		mkdir -p "$2/$module/@v"
		cd "$2/$module/@v"
		git -C "$1" archive --format=zip --prefix="$module@$3/" HEAD -- . ':!tools' ':!test/machinery' >"$3.zip"
		git -C "$1" show HEAD:go.mod >"$3.mod"
		echo "{\"Version\": \"$3\"}" >"$3.info"
		echo "$3" >list
		GOPROXY="file://$2,$(go env GOPROXY)" GONOSUMDB=$module GOBIN="$4" go install "$module/cmd/thole@$3"`,
		harness.Root(""), h.t.TempDir(), version, bin).Run(h.t)
	return filepath.Join(bin, "thole")
}
