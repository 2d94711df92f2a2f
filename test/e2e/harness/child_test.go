//go:build e2e

package harness

import (
	"bufio"
	"fmt"
	"os/exec"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAChildOutlivesOtherThreads(t *testing.T) {
	cmd := exec.Command("cat")
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	var callers sync.WaitGroup
	callers.Go(func() {
		// This thread ends with its goroutine.
		runtime.LockOSThread()
		StartChild(t, cmd)
	})
	callers.Wait()
	for range 100 {
		callers.Go(runtime.LockOSThread)
		callers.Wait()
	}

	_, err = fmt.Fprintln(input, "alive")
	require.NoError(t, err)
	answer, err := bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)
	assert.Equal(t, "alive\n", answer)
}
