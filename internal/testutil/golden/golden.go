// Package golden compares what a test has made with a file that is kept in the
// repository. With UPDATE_GOLDEN=1 it writes the file instead.
package golden

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Equal fails the test if the file does not hold the text.
func Equal(t *testing.T, path, text string) {
	t.Helper()
	if os.Getenv("UPDATE_GOLDEN") != "" {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	}
	want, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, string(want), text, "if this is meant, run the test with UPDATE_GOLDEN=1")
}
