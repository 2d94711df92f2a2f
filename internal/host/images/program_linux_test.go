package images

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/containerd/containerd/v2/core/mount"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTopmostFindsTheFileThatTheImageShows(t *testing.T) {
	upper, linked, lower := t.TempDir(), t.TempDir(), t.TempDir()
	for _, path := range []string{upper + "/bin/kubelet", lower + "/bin/kubelet", lower + "/bin/etcd"} {
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, nil, 0o755))
	}
	require.NoError(t, os.Symlink(lower+"/bin", linked+"/bin"))

	layers := layersOf([]mount.Mount{{Type: "overlay", Options: []string{"index=off", "lowerdir=" + upper + ":" + lower}}})
	assert.Equal(t, upper+"/bin/kubelet", topmost(layers, "/bin/kubelet"))
	assert.Equal(t, lower+"/bin/etcd", topmost(layers, "/bin/etcd"))
	assert.Equal(t, lower+"/bin/etcd", topmost(layersOf([]mount.Mount{{Type: "bind", Source: lower}}), "/bin/etcd"))
	assert.Empty(t, topmost([]string{upper, linked, lower}, "/bin/etcd"), "a layer's link must not lead out to the host")
}

func TestOnlyAPlainProgramIsShared(t *testing.T) {
	path := filepath.Join(t.TempDir(), "etcd")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	for mode, plain := range map[os.FileMode]bool{0o755: true, 0o555: true, 0o700: false, 0o777: false, 0o755 | os.ModeSetuid: false} {
		require.NoError(t, os.Chmod(path, mode))
		assert.Equal(t, plain && os.Geteuid() == 0, isPlainProgram(path), "%s", mode)
	}
	assert.False(t, isPlainProgram(""))
}
