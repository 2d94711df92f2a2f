//go:build e2e && linux

// Package ownnet gives the tests of kernel code a network and a /run of their own.
package ownnet

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

const insideVariable = "THOLE_OWN_NETWORK"

// Main replaces the process by one in new namespaces, and runs the tests there.
// A copy that a test starts gets namespaces of its own in turn.
func Main(m *testing.M) {
	if os.Getenv(insideVariable) == fmt.Sprint(os.Getpid()) {
		os.Exit(m.Run())
	}
	fmt.Fprintln(os.Stderr, "run the tests in a network namespace:", enter())
	os.Exit(1)
}

func enter() error {
	unshare, err := exec.LookPath("unshare")
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	script := `mount -t tmpfs tmpfs /run; ip link set lo up; export ` + insideVariable + `=$$; exec "$0" "$@"`
	return syscall.Exec(unshare, append([]string{"unshare", "-n", "-m", "sh", "-ec", script, self}, os.Args[1:]...), os.Environ())
}

// Shell returns what a script prints, trimmed. The script must succeed.
func Shell(t require.TestingT, script string) string {
	output, err := exec.Command("sh", "-ec", script).CombinedOutput()
	require.NoError(t, err, "%s: %s", script, output)
	return strings.TrimSpace(string(output))
}
