//go:build linux

package cli

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/spf13/cobra"

	"github.com/tholepin/thole/pkg/localcluster"
)

const defaultCluster = "thole"

func clusterCommands() []*cobra.Command {
	cluster := &cobra.Command{
		Use:   "cluster",
		Short: "Run clusters in namespaces on this machine",
		Long: `Run clusters in namespaces on this machine, with no Docker and no VM.

Nodes share the host's kernel, and are no security boundary. All commands
but env, list and saves need root. NAME is "` + defaultCluster + `" where it is left out.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	for _, cmd := range []*cobra.Command{
		newClusterCreateCommand(), newClusterListCommand(), newClusterEnvCommand(), newClusterLoadCommand(),
		newClusterExecCommand(), newClusterStopCommand(), newClusterStartCommand(), newClusterDestroyCommand(),
		newClusterAddCommand(), newClusterRemoveCommand(), newClusterIsolateCommand(), newClusterHealCommand(), newClusterLogsCommand(),
		newClusterSaveCommand(), newClusterRestoreCommand(), newClusterForgetCommand(), newClusterSavesCommand(), newClusterCleanCommand(),
	} {
		run := cmd.RunE
		cmd.RunE = func(cmd *cobra.Command, args []string) error { return withClusterRemedy(run(cmd, args)) }
		cluster.AddCommand(cmd)
	}

	node := &cobra.Command{
		Use:                localcluster.NodeCommand,
		Hidden:             true,
		DisableFlagParsing: true,
		RunE:               func(_ *cobra.Command, args []string) error { return exitCode(localcluster.NodeMain(args)) },
	}
	return []*cobra.Command{cluster, node}
}

func withClusterRemedy(err error) error {
	switch {
	case errors.Is(err, localcluster.ErrNeedsRoot):
		return fmt.Errorf("%w; run it with sudo", err)
	case errors.Is(err, localcluster.ErrNotFound):
		return fmt.Errorf("%w; see 'thole cluster list'", err)
	case errors.Is(err, localcluster.ErrNoSave):
		return fmt.Errorf("%w; see 'thole cluster saves'", err)
	case errors.Is(err, localcluster.ErrSaveExists):
		return fmt.Errorf("%w; choose another, or add --replace", err)
	case errors.Is(err, localcluster.ErrExists):
		return fmt.Errorf("%w; choose another, or use 'thole cluster start' or 'thole cluster destroy'", err)
	}
	return err
}

func clusterName(args []string) string {
	if len(args) == 0 {
		return defaultCluster
	}
	return args[0]
}

// openClusterNodes opens a cluster, and resolves --node values: addresses or names.
func openClusterNodes(name string, values []string) (*localcluster.Cluster, []netip.Addr, error) {
	cluster, err := localcluster.Open(name)
	if err != nil {
		return nil, nil, err
	}
	byName := map[string]netip.Addr{}
	for _, node := range cluster.Nodes() {
		byName[node.Name] = node.Address
	}
	var addresses []netip.Addr
	for _, value := range values {
		address, ok := byName[value]
		if !ok {
			if address, err = netip.ParseAddr(value); err != nil {
				return nil, nil, fmt.Errorf("--node %q: not the address or name of a node; see 'thole cluster list'", value)
			}
		}
		addresses = append(addresses, address)
	}
	return cluster, addresses, nil
}

func newClusterStopCommand() *cobra.Command {
	var kill bool
	cmd := nodesCommand("stop [NAME] [--node IP]", "Stop nodes, and keep their disks", false,
		func(cmd *cobra.Command, cluster *localcluster.Cluster, nodes []netip.Addr) error {
			return cluster.Stop(cmd.Context(), localcluster.StopOptions{Nodes: nodes, Kill: kill})
		})
	cmd.Flags().BoolVar(&kill, "kill", false, "kill processes at once, as a power cut would")
	return cmd
}

func newClusterStartCommand() *cobra.Command {
	var opts localcluster.StartOptions
	var timings bool
	cmd := nodesCommand("start [NAME] [--node IP]", "Start stopped nodes and, once all run, wait until the cluster is back", false,
		func(cmd *cobra.Command, cluster *localcluster.Cluster, nodes []netip.Addr) error {
			started, view := time.Now(), newProgressView(cmd.ErrOrStderr())
			opts.Nodes, opts.Progress = nodes, view.show
			err := cluster.Start(cmd.Context(), opts)
			if view.close(); timings {
				showTimings(cmd, cluster, started)
			}
			return err
		})
	cmd.Flags().DurationVar(&opts.Timeout, "timeout", localcluster.DefaultTimeout, "give up waiting after this long")
	cmd.Flags().BoolVar(&timings, "timings", false, timingsUsage)
	return cmd
}

func newClusterDestroyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "destroy [NAME]",
		Short: "Remove a cluster, its disks and all that it did to the host",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			name := clusterName(args)
			cluster, err := localcluster.Open(name)
			if err == nil {
				err = cluster.Destroy(cmd.Context())
			}
			switch {
			case errors.Is(err, localcluster.ErrNotFound):
				cmd.PrintErrf("There is no cluster %q, so nothing was destroyed.\n", name)
			case err != nil:
				return err
			default:
				cmd.PrintErrf("Destroyed cluster %q.\n", name)
			}
			return nil
		},
	}
}
