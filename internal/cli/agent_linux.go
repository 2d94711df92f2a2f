package cli

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/tholepin/thole/internal/agent"
)

func nodeCommands() []*cobra.Command { return []*cobra.Command{newAgentCommand(), newDoctorCommand()} }

func newAgentCommand() *cobra.Command {
	var (
		options agent.Options
		sources []string
	)
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Run this host as a Kubernetes node",
		Long: `Run this host as a Kubernetes node, managed with talosctl on port 50000.

The first machine config comes from --config, or over the network from the
addresses in --maintenance-from. It is then stored, and changed through the API.
Stopping the agent stops nothing else: pods and services keep running.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			for _, text := range sources {
				source, err := netip.ParsePrefix(text)
				if err != nil {
					return fmt.Errorf("--maintenance-from: %q is not a subnet such as 192.168.1.0/24, or 192.168.1.5/32 for one address", text)
				}
				options.MaintenanceFrom = append(options.MaintenanceFrom, source)
			}
			if err := agent.Run(cmd.Context(), options); !errors.Is(err, agent.ErrRestart) {
				return err
			}
			self, err := os.Executable()
			if err == nil {
				err = syscall.Exec(self, os.Args, os.Environ())
			}
			return fmt.Errorf("start the agent over: %w", err)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Config, "config", "", "machine config `FILE`, applied at start whenever it has changed")
	flags.StringSliceVar(&sources, "maintenance-from", nil, "while there is no config, take one from anyone in this `CIDR`, who thereby becomes root")
	flags.StringVar(&options.Bundle, "bundle", "", "image bundle `FILE` to import, from 'thole bundle build'")
	flags.StringVar(&options.MetricsListen, "metrics-listen", "", "serve Prometheus metrics on this `HOST:PORT`")
	flags.DurationVar(&options.SnapshotEvery, "snapshot-every", 6*time.Hour, "how often a control plane saves a snapshot of etcd; 0 for never")
	flags.IntVar(&options.SnapshotsKept, "snapshots-kept", 5, "how many snapshots of etcd to keep")
	flags.BoolVar(&options.SharedKernel, "shared-kernel", false, "leave kernel-wide settings alone, as a node of a local cluster must")
	return cmd
}
