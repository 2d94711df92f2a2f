//go:build e2e

package harness

import (
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// StartChild starts a program that ends with the test, even if the test is killed.
func StartChild(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started, ended := make(chan error), make(chan error, 1)
	go func() {
		// The kernel sends Pdeathsig when the forking thread ends, as threads that have entered
		// a node's namespaces do. So no other goroutine may use this one.
		runtime.LockOSThread()
		started <- cmd.Start()
		ended <- cmd.Wait()
	}()
	require.NoError(t, <-started)
	t.Cleanup(func() {
		select {
		case err := <-ended:
			t.Logf("%s ended before the test did: %v", cmd.Path, err)
		default:
			_ = cmd.Process.Kill() // It may just have ended.
			<-ended
		}
	})
}
