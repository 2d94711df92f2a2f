//go:build linux && e2e

package process

import (
	"crypto/rand"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestKilledHelperLeavesNoSocket(t *testing.T) {
	dir, argument := t.TempDir(), rand.Text()
	listen := func(name string) *net.UnixListener {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(dir, name)})
		require.NoError(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		return listener
	}
	listen("other")
	socket, err := listen("own").File()
	require.NoError(t, err)
	defer socket.Close()

	helper := exec.CommandContext(t.Context(), "sh", "-c", "echo; read -r _", argument)
	helper.ExtraFiles = []*os.File{socket}
	_, err = helper.StdinPipe()
	require.NoError(t, err)
	started, err := helper.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, helper.Start())
	_, err = started.Read(make([]byte, 1))
	require.NoError(t, err)

	KillHelpers("sh", argument)
	assert.ErrorContains(t, helper.Wait(), "killed")
	assert.NoFileExists(t, filepath.Join(dir, "own"))
	assert.FileExists(t, filepath.Join(dir, "other"))
}
