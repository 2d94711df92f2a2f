package sshinstall

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAHostGetsTheReleaseThatItCanInstall(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"thole_1_amd64.deb", "thole_1_arm64.rpm", "thole_2_arm64.rpm", "thole_1_darwin_amd64.tar.gz", "thole_1_linux_amd64.tar.gz", "thole_1_linux_amd64.image.tar"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
	deb := filepath.Join(dir, "thole_1_amd64.deb")
	for _, c := range []struct {
		release string
		host    Facts
		want    Files
		err     string
	}{
		{release: dir, host: Facts{Arch: "amd64", Packages: "deb"}, want: Files{"release.deb": deb, bundleName: "b"}},
		{release: deb, host: Facts{Arch: "amd64", Packages: "deb"}, want: Files{"release.deb": deb, bundleName: "b"}},
		{release: dir, host: Facts{Arch: "amd64", Packages: "rpm"}, want: Files{"release.tar.gz": filepath.Join(dir, "thole_1_linux_amd64.tar.gz"), bundleName: "b"}},
		{release: dir, host: Facts{Arch: "arm64", HasProgram: true}, want: Files{bundleName: "b"}},
		{release: dir, host: Facts{Arch: "arm64", Packages: "rpm"}, err: "several releases"},
		{release: dir, host: Facts{Arch: "arm64"}, err: "no release of Thole that this arm64 host can install"},
		{release: deb, host: Facts{Arch: "amd64", Packages: "rpm"}, err: "no release of Thole"},
		{host: Facts{Arch: "riscv64"}, err: "the host is linux/riscv64; name a release"},
	} {
		files, err := Source{Release: c.release, Bundle: "b"}.FilesFor(c.host)
		if assert.Equal(t, c.want, files); c.err != "" {
			assert.ErrorContains(t, err, c.err)
		}
	}
}

func TestFactsAreFoundAmongALoginsOutput(t *testing.T) {
	const linux = "Welcome! node=yes\r\nthole-fact system=Linux\r\nthole-fact machine=aarch64\nthole-fact hostname=a\n"
	facts, err := parseFacts(linux + "thole-fact systemd=yes\n")
	require.NoError(t, err)
	assert.Equal(t, Facts{Arch: "arm64", Hostname: "a"}, facts)
	_, err = parseFacts(linux)
	assert.ErrorContains(t, err, "systemd does not run the host")
	_, err = parseFacts("thole-fact system=Darwin\nthole-fact machine=arm64")
	assert.ErrorContains(t, err, `the host is "Darwin"`)
}
