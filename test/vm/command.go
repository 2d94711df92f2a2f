//go:build e2e && vm

package vm

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/test/vm/wire"
)

const (
	// commandTimeout leaves room for a whole cluster to come up under emulation.
	commandTimeout = 15 * time.Minute
	// Commands that are slow are logged, to show where a test's time goes.
	slow = 5 * time.Second
)

// Command is a program that has not been run yet, as root, in the VM.
type Command struct {
	machine *Machine
	request wire.Request
}

// Command is a program on the VM's PATH.
func (m *Machine) Command(program string, args ...string) Command {
	return Command{machine: m, request: wire.Request{Args: append([]string{program}, args...)}}
}

// Shell is a script, which stops at the first command that fails.
func (m *Machine) Shell(script string) Command { return m.Command("sh", "-ec", script) }

// WriteFile makes a small file, and its folder. Large ones belong in [Options.Files].
func (m *Machine) WriteFile(t require.TestingT, path string, data []byte) {
	m.Command("sh", "-ec", `mkdir -p "$(dirname "$0")"; cat >"$0"`, path).With(string(data)).Run(t)
}

// With gives the command its standard input.
func (c Command) With(stdin string) Command {
	c.request.Stdin = []byte(stdin)
	return c
}

// Outputs returns both of the command's outputs, trimmed.
func (c Command) Outputs() (stdout, stderr string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	started := time.Now()
	reply, err := c.machine.port.call(ctx, c.request)
	if took := time.Since(started); took > slow {
		c.machine.logf("%.0f s in the VM: %.200q", took.Seconds(), c.request.Args)
	}
	return strings.TrimSpace(string(reply.Stdout)), strings.TrimSpace(string(reply.Stderr)), err
}

// Try returns the command's standard output, trimmed. The error has its standard error.
func (c Command) Try() (string, error) {
	stdout, stderr, err := c.Outputs()
	if err != nil {
		err = fmt.Errorf("in the VM, %s: %w: %s", strings.Join(c.request.Args, " "), err, stderr)
	}
	return stdout, err
}

// Run returns the standard output of a command that must succeed.
func (c Command) Run(t require.TestingT) string {
	stdout, err := c.Try()
	require.NoError(t, err, stdout)
	return stdout
}

// Fail returns both outputs of a command that must fail.
func (c Command) Fail(t require.TestingT) string {
	stdout, stderr, err := c.Outputs()
	require.Error(t, err, "%v printed: %s", c.request.Args, stdout)
	return stdout + stderr
}
