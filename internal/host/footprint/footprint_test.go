//go:build linux

package footprint

import (
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// mapped returns the size of the file-backed pages that this process has resident.
func mapped(t *testing.T) uint64 {
	self, err := procfs.Self()
	require.NoError(t, err)
	status, err := self.NewStatus()
	require.NoError(t, err)
	return status.RssFile
}

func TestShrinkUnmapsUnusedCode(t *testing.T) {
	self, err := procfs.Self()
	require.NoError(t, err)
	mappings, err := self.ProcMaps()
	require.NoError(t, err)
	for _, mapping := range mappings {
		if mapping.Perms.Execute && mapping.Inode != 0 {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, mapping.StartAddr, mapping.EndAddr-mapping.StartAddr, unix.MADV_POPULATE_READ)
		}
	}
	before := mapped(t)
	Shrink()
	assert.Less(t, mapped(t), before)
}
