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

// commandTimeout leaves room for a whole cluster to come up under emulation.
const commandTimeout = 15 * time.Minute

// Command is a program that has not been run yet, as root, in the VM.
type Command struct {
	port    *port
	request wire.Request
}

// Command is a program on the VM's PATH.
func (m *Machine) Command(program string, args ...string) Command {
	return Command{port: m.port, request: wire.Request{Args: append([]string{program}, args...)}}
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
	reply, err := c.port.call(ctx, c.request)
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
