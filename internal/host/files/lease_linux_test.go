package files

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestHoldKeepsReadersWaitingUntilItIsReleased(t *testing.T) {
	path := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, Write(path, []byte("text"), Access{Mode: 0o400}))

	reader, err := os.Open(path)
	require.NoError(t, err)
	_, err = BlockOpens(path)
	require.ErrorIs(t, err, syscall.EAGAIN, "a file that is open cannot be leased")
	require.NoError(t, reader.Close())

	release, err := BlockOpens(path)
	require.NoError(t, err)
	_, err = os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	require.ErrorIs(t, err, syscall.EWOULDBLOCK)

	read := make(chan []byte)
	go func() {
		text, _ := os.ReadFile(path)
		read <- text
	}()
	require.NoError(t, release())
	assert.Equal(t, "text", string(<-read))
}
