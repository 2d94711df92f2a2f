//go:build e2e && linux

package images_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/tholepin/thole/internal/host/images"
	"github.com/tholepin/thole/test/e2e/barecontainerd"
	"github.com/tholepin/thole/test/e2e/harness"
	"github.com/tholepin/thole/test/e2e/ownnet"
)

func TestMain(m *testing.M) { ownnet.Main(m) }

func TestAnImportedImageIsOnTheDisk(t *testing.T) {
	// containerd's files go in this process's own /run, which has no disk behind it.
	disk, err := os.MkdirTemp("/var/tmp", "images-")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, errors.Join(unix.Unmount("/run", unix.MNT_DETACH), os.RemoveAll(disk))) })
	require.NoError(t, unix.Mount(disk, "/run", "", unix.MS_BIND, ""))

	socket := barecontainerd.Start(t)
	store, err := images.Connect(socket)
	require.NoError(t, err)
	defer store.Close()
	_, err = store.Import(t.Context(), barecontainerd.Archive(t, "thole.invalid/greeting:1", harness.GreetingImage(t, "hello")))
	require.NoError(t, err)

	unpacked, _ := filepath.Glob(filepath.Join(filepath.Dir(socket), "root/*.overlayfs/snapshots/*/fs/busybox"))
	require.Len(t, unpacked, 1)
	harness.ExpectOnDisk(t, unpacked[0])
}
