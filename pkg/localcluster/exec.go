//go:build linux

package localcluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"

	"github.com/tholepin/thole/pkg/localcluster/internal/hostserve"
	"github.com/tholepin/thole/pkg/localcluster/internal/sandbox"
)

// Command is a program to run in a node. A nil stream is the null device.
type Command struct {
	// Args start with the program, which is looked for on the node's PATH.
	Args           []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// ExitError is the error of a command that ran and did not succeed.
type ExitError struct {
	// Code is as a shell gives it: 127 for no such program, 128+N for signal N.
	Code int
}

func (e *ExitError) Error() string { return fmt.Sprintf("exit status %d", e.Code) }

// Exec runs a command as root in all of a node's namespaces and cgroups. If it
// does not succeed, the error wraps an [*ExitError].
func (c *Cluster) Exec(ctx context.Context, node netip.Addr, cmd Command) error {
	if len(cmd.Args) == 0 {
		return errors.New("run a command: it is empty")
	}
	if err := c.exec(ctx, node, cmd); err != nil {
		return fmt.Errorf("run %s on %s: %w", cmd.Args[0], node, err)
	}
	return nil
}

func (c *Cluster) exec(ctx context.Context, address netip.Addr, cmd Command) error {
	if err := needRoot(); err != nil {
		return err
	}
	rec, err := c.load()
	if err != nil {
		return err
	}
	nodes, err := pick(rec, address)
	if err != nil {
		return err
	}
	streams := sandbox.Streams{In: cmd.Stdin, Out: cmd.Stdout, Err: cmd.Stderr}
	code, err := nodes[0].Init.Exec(ctx, cmd.Args, streams, nodes[0].Cgroups.Join)
	if err == nil && code != 0 {
		return &ExitError{Code: code}
	}
	return err
}

// NodeCommand is the hidden subcommand through which the thole binary becomes a
// node's PID 1. It hands its arguments to [NodeMain].
const NodeCommand = sandbox.Command

// NodeMain implements [NodeCommand] and returns the exit status. Only the
// program that [Options.Binary] names has a use for it.
func NodeMain(args []string) int {
	if slices.Equal(args, []string{hostserve.Stage}) {
		return hostserve.Main()
	}
	return sandbox.Main(args)
}
