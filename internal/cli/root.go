// Package cli is the thole command: flags, progress and output.
//
// Commands leave decisions to other packages. Results go to standard output, and
// progress and errors to standard error. The package builds for every
// operating system; commands that need Linux are added only there.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/tholepin/thole/internal/release"
)

// exitCode ends the program with that status, and prints nothing more.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit status %d", int(c)) }

// Run executes a command line and returns the exit status.
func Run(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	root := newRootCommand()
	root.SetArgs(args)

	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	fmt.Fprintln(os.Stderr, "thole:", err)
	return 1
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "thole",
		Short:         "Run a Linux host as a Kubernetes node, through the Talos API",
		Version:       release.Version(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	root.AddCommand(newAddonCommand(), newBundleCommand(), newCAPICommand(), newVersionCommand())
	root.AddCommand(previewCommands()...)
	root.AddCommand(applyCommands()...)
	root.AddCommand(clusterCommands()...)
	root.AddCommand(nodeCommands()...)
	root.AddCommand(healthCommands()...)
	root.AddCommand(discoveryCommands()...)
	return root
}

// newGroupCommand returns a command that only holds others.
func newGroupCommand(name, short string) *cobra.Command {
	// Without Args and RunE, a mistyped subcommand would print help and succeed.
	return &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
}
