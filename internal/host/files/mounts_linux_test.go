package files

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEmptyStopsAtMountsAndLinks(t *testing.T) {
	dir, elsewhere := t.TempDir(), t.TempDir()
	kept := []string{dir + "/pods/a/volume/data", elsewhere + "/data"}
	for _, path := range append([]string{dir + "/pods/a/hosts", dir + "/pods/b/hosts"}, kept...) {
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, nil, 0o600))
	}
	require.NoError(t, os.Symlink(elsewhere, dir+"/link"))

	require.NoError(t, emptyExceptMounts(dir, []string{dir + "/pods/a/volume"}))
	for _, path := range kept {
		assert.FileExists(t, path)
	}
	for _, path := range []string{"/pods/a/hosts", "/pods/b", "/link"} {
		assert.False(t, Exists(dir+path), path)
	}
}
