//go:build linux

package sandbox

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/paths"
)

func TestACloneLinksOnlyWhatNeverChanges(t *testing.T) {
	clone := Clone{From: t.TempDir(), To: t.TempDir(), Only: paths.ContainerdRoot}
	source, target := clone.From+clone.Only, clone.To+clone.Only
	const layer = "io.containerd.snapshotter.v1.overlayfs/snapshots/1/fs"
	linked := map[string]bool{
		"io.containerd.content.v1.content/blobs/sha256/0a": true, layer + "/tmp/file": true,
		"io.containerd.snapshotter.v1.overlayfs/metadata.db": false, "io.containerd.metadata.v1.bolt/meta.db": false,
	}
	for name := range linked {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(source, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(source, name), []byte(name), 0o640))
	}
	require.NoError(t, os.Chmod(filepath.Join(source, layer, "tmp"), 0o777|fs.ModeSticky))
	require.NoError(t, os.Symlink("/nowhere", filepath.Join(source, layer, "link")))

	require.NoError(t, clone.Run(t.Context()))

	linked[layer+"/tmp"], linked[layer+"/link"] = false, true
	for name, same := range linked {
		original, err := os.Lstat(filepath.Join(source, name))
		require.NoError(t, err)
		clone, err := os.Lstat(filepath.Join(target, name))
		require.NoError(t, err)
		assert.Equal(t, same, os.SameFile(original, clone), name)
		assert.Equal(t, original.Mode(), clone.Mode(), name)
		assert.Equal(t, original.Size(), clone.Size(), name)
	}
}

func TestASecondCloneSharesWhatHasNotChanged(t *testing.T) {
	disk, first, second := t.TempDir(), t.TempDir()+"/1", t.TempDir()+"/2"
	stat := func(path string) fs.FileInfo {
		info, err := os.Stat(path)
		require.NoError(t, err)
		return info
	}
	for _, name := range []string{"/same", "/mapped", "/skipped"} {
		require.NoError(t, os.WriteFile(disk+name, []byte("one"), 0o600))
	}
	require.NoError(t, os.Link(disk+"/same", disk+"/twin"))
	require.NoError(t, Clone{From: disk, To: first, Skip: func(path string) bool { return path == "/skipped" }}.Run(t.Context()))
	assert.NoFileExists(t, first+"/skipped")
	assert.True(t, os.SameFile(stat(first+"/same"), stat(first+"/twin")))
	assert.False(t, os.SameFile(stat(first+"/same"), stat(disk+"/same")))

	// As after a write through a memory map.
	before := stat(disk + "/mapped").ModTime()
	require.NoError(t, os.WriteFile(disk+"/mapped", []byte("two"), 0o600))
	require.NoError(t, os.Chtimes(disk+"/mapped", before, before))
	require.NoError(t, Clone{From: disk, To: second, Like: first}.Run(t.Context()))
	assert.True(t, os.SameFile(stat(first+"/same"), stat(second+"/same")))
	assert.False(t, os.SameFile(stat(first+"/mapped"), stat(second+"/mapped")))
}
