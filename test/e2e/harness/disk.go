//go:build e2e

package harness

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// ExpectOnDisk checks that a file which has just been written has no page that a power cut would lose.
// Killing a local node cannot show this, because the page cache survives.
func ExpectOnDisk(t *testing.T, path string) {
	t.Helper()
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	var pages unix.Cachestat_t
	require.NoError(t, unix.Cachestat(uint(file.Fd()), &unix.CachestatRange{}, &pages, 0), "this test needs Linux 6.5")
	assert.Positive(t, pages.Cache)
	assert.Zero(t, pages.Dirty, "unwritten pages of %s", path)
}
