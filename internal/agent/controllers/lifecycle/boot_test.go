package lifecycle

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheBootIDLastsAsLongAsItsFolder(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "boot")
	id := func() string {
		found, err := bootID(dir)
		require.NoError(t, err)
		return found
	}
	first := id()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.NotEmpty(t, entries)
	for _, entry := range entries {
		file := filepath.Join(dir, entry.Name())
		require.NoError(t, os.WriteFile(file, []byte(first[:9]), 0o600))
		assert.Equal(t, first, id())
		require.NoError(t, os.Remove(file))
		assert.Equal(t, first, id())
		require.NoError(t, errors.Join(os.Remove(file), os.MkdirAll(filepath.Join(file, "inside"), 0o700)))
		assert.Equal(t, first, id())
	}
	require.NoError(t, os.RemoveAll(dir))
	assert.NotEqual(t, first, id())
}
