//go:build linux

package sandbox

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestShareImagesLinksOnlyWhatNeverChanges(t *testing.T) {
	source, target := t.TempDir(), filepath.Join(t.TempDir(), "var/lib/containerd")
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

	require.NoError(t, ShareImages(source, target))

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
