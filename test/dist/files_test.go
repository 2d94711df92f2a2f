//go:build e2e && long

package dist

import (
	"debug/buildinfo"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/test/e2e/harness"
)

// TestReleaseFiles looks into every file, also those that cannot run here.
func TestReleaseFiles(t *testing.T) {
	const (
		untar = `tar -xf "$1" -C "$2"`
		undeb = `dpkg-deb --extract "$1" "$2"`
		unrpm = `rpm2archive - <"$1" | tar -xz -C "$2"`
		// The layer is the largest blob.
		unoci = `tar -xf "$1" -C "$2"; cd "$2"; layer=$(ls -S blobs/sha256/* | head -n 1); tar -xf "$layer" --strip-components 1; rm -r blobs index.json oci-layout`
		unzip = `unzip -q "$1" -d "$2"`
		bash  = "bash-completion/completions/thole"
		// thole, containerd, its shim and four CNI plugins.
		node = 7
	)
	sums := shell(`cd "$1"; sha256sum --check SHA256SUMS`, harness.Root("dist")).Run(t)
	for _, name := range []string{"infrastructure-components.yaml", "metadata.yaml", "cluster-template.yaml"} {
		assert.Contains(t, sums, name+": OK")
	}
	for _, file := range []struct {
		ending, unpack, os, arch, completion string
		programs                             int
	}{
		{"linux_amd64.tar.gz", untar, "linux", "amd64", bash, node},
		{"linux_arm64.tar.gz", untar, "linux", "arm64", "fish/vendor_completions.d/thole.fish", node},
		{"amd64.deb", undeb, "linux", "amd64", bash, node},
		{"arm64.deb", undeb, "linux", "arm64", "zsh/vendor-completions/_thole", node},
		{"amd64.rpm", unrpm, "linux", "amd64", "zsh/site-functions/_thole", node},
		{"arm64.rpm", unrpm, "linux", "arm64", bash, node},
		{"linux_amd64.image.tar", unoci, "linux", "amd64", "", node},
		{"linux_arm64.image.tar", unoci, "linux", "arm64", "", node},
		{"darwin_amd64.tar.gz", untar, "darwin", "amd64", bash, 1},
		{"darwin_arm64.tar.gz", untar, "darwin", "arm64", "zsh/site-functions/_thole", 1},
		{"windows_amd64.zip", unzip, "windows", "amd64", "powershell/thole.ps1", 1},
	} {
		t.Run(file.ending, func(t *testing.T) {
			path, dir := releaseFile(t, file.ending), t.TempDir()
			assert.Contains(t, sums, filepath.Base(path)+": OK")
			prefix := shell(file.unpack+`; echo "$2"/*`, path, dir).Run(t)
			if file.completion != "" {
				assert.Contains(t, read(t, prefix+"/share/"+file.completion), "__complete")
			}
			assert.Contains(t, read(t, prefix+"/share/doc/thole/LICENSE"), "Mozilla Public License")
			licenses := read(t, prefix+"/share/doc/thole/THIRD_PARTY_LICENSES")

			programs := strings.Split(command("find", prefix, "-type", "f", "-perm", "755").Run(t), "\n")
			assert.Len(t, programs, file.programs)
			for _, program := range programs {
				info, err := buildinfo.ReadFile(program)
				require.NoError(t, err)
				assert.Subset(t, info.Settings, []debug.BuildSetting{{Key: "GOOS", Value: file.os}, {Key: "GOARCH", Value: file.arch}, {Key: "CGO_ENABLED", Value: "0"}}, program)
				for _, module := range info.Deps {
					assert.True(t, strings.Contains(licenses, "\n"+module.Path+"@"+module.Version+"\n"), "no licence of %s in %s", module.Path, program)
				}
			}
		})
	}
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}
