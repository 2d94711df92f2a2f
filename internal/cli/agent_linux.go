package cli

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/tholepin/thole/internal/agent"
	"github.com/tholepin/thole/internal/config/settings"
)

func nodeCommands() []*cobra.Command {
	return []*cobra.Command{newAgentCommand(), newInstallCommand(), newUninstallCommand(), newDoctorCommand(), newKubePrismCommand(), newHelmCommand(), newWatchdogCommand()}
}

func newAgentCommand() *cobra.Command {
	var options agent.Options
	given := options.Flags()
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Run this host as a Kubernetes node",
		Long: `Run this host as a Kubernetes node, managed with talosctl on port 50000.

The first machine config comes from --config, or over the network from the
addresses in --maintenance-from. It is then stored, and changed through the API.
Stopping the agent stops nothing else: pods and services keep running.

A flag that is not given is read from ` + settings.File + `, under the same name.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// The settings are for the release that runs, which may know more of them than this one.
			installed, err := agent.Launch()
			if err != nil {
				return err
			}
			if err := settings.Load(given); err != nil {
				return err
			}
			if err := options.Check(); err != nil {
				return err
			}
			if err := agent.Run(cmd.Context(), options); !errors.Is(err, agent.ErrRestart) {
				return err
			}
			return fmt.Errorf("restart the agent: %w", syscall.Exec(installed, append([]string{installed}, os.Args[1:]...), os.Environ()))
		},
	}
	flags := cmd.Flags()
	flags.AddFlagSet(given)
	flags.BoolVar(&options.SharedKernel, "shared-kernel", false, "leave kernel-wide settings alone, as a node of a local cluster must")
	return cmd
}

func newWatchdogCommand() *cobra.Command {
	return &cobra.Command{
		Use: agent.WatchdogCommand, Short: "End an agent whose release does not pass its trial in time", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			pid, err := strconv.Atoi(args[0])
			if err != nil {
				return fmt.Errorf("read the agent's process ID: %w", err)
			}
			return agent.RunWatchdog(cmd.Context(), pid)
		},
	}
}
