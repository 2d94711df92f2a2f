//go:build linux

package cli

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/tholepin/thole/pkg/localcluster"
)

func newClusterExecCommand() *cobra.Command {
	var node string
	cmd := &cobra.Command{
		Use:     "exec [NAME] [--node IP] -- COMMAND...",
		Short:   "Run a command inside a node",
		Example: "  thole cluster exec thole --node 10.5.0.3 -- tail /var/log/thole/kubelet.log",
		Args: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash < 0 || dash > 1 || dash == len(args) {
				return errors.New("put the command after --, as in: thole cluster exec NAME --node IP -- ip address")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			dash := cmd.ArgsLenAtDash()
			var values []string
			if cmd.Flags().Changed("node") {
				values = []string{node}
			}
			cluster, addresses, err := openClusterNodes(clusterName(args[:dash]), values)
			if err != nil {
				return err
			}
			addresses = append(addresses, cluster.Nodes()[0].Address)
			err = cluster.Exec(cmd.Context(), addresses[0], localcluster.Command{
				Args: args[dash:], Stdin: cmd.InOrStdin(), Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr(),
			})
			if exit, ok := errors.AsType[*localcluster.ExitError](err); ok {
				return exitCode(exit.Code)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&node, "node", "", "`IP` or name of the node (default: the first control plane)")
	return cmd
}

func addLimitFlags(flags *pflag.FlagSet, limits *localcluster.Limits) {
	flags.IntVar(&limits.CPUs, "cpus", 0, "limit a node to this `number` of CPUs")
	flags.Func("memory", "limit a node's memory to this `size`, such as 2Gi", func(text string) error {
		size, err := resource.ParseQuantity(text)
		if limits.Memory = size.Value(); err != nil || limits.Memory < 1<<20 {
			return errors.New("write a size as Kubernetes does, such as 2Gi or 1500Mi")
		}
		return nil
	})
}

func newClusterAddCommand() *cobra.Command {
	var opts localcluster.AddOptions
	cmd := &cobra.Command{
		Use:   "add [NAME]",
		Short: "Join a new worker, or control plane, to a running cluster",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			cluster, err := localcluster.Open(clusterName(args))
			if err != nil {
				return err
			}
			view := newProgressView(cmd.ErrOrStderr())
			opts.Progress = view.show
			node, err := cluster.Add(cmd.Context(), opts)
			view.close()
			switch {
			case err == nil:
				fmt.Fprintln(cmd.OutOrStdout(), node.Name, node.Address)
			case node.Name != "":
				return fmt.Errorf("%w\n\nThe node is kept. Remove it with 'thole cluster remove %s --node %s'", err, cluster.Name(), node.Address)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&opts.ControlPlane, "controlplane", false, "add a control plane")
	addLimitFlags(cmd.Flags(), &opts.Limits)
	cmd.Flags().DurationVar(&opts.Timeout, "timeout", localcluster.DefaultTimeout, "give up waiting after this long")
	return cmd
}

// nodesCommand returns a command that acts on the nodes that --node names.
func nodesCommand(use, short string, required bool, act func(*cobra.Command, *localcluster.Cluster, []netip.Addr) error) *cobra.Command {
	var nodes []string
	cmd := &cobra.Command{
		Use: use, Short: short, Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if required && len(nodes) == 0 {
				return errors.New("name a node with --node; see 'thole cluster list'")
			}
			cluster, addresses, err := openClusterNodes(clusterName(args), nodes)
			if err != nil {
				return err
			}
			return act(cmd, cluster, addresses)
		},
	}
	cmd.Flags().StringArrayVar(&nodes, "node", nil, "the `IP` or name of a node (repeatable)")
	return cmd
}

func newClusterRemoveCommand() *cobra.Command {
	var opts localcluster.RemoveOptions
	cmd := nodesCommand("remove [NAME] --node IP", "Drain a node, take it out of the cluster, and delete its disk", true,
		func(cmd *cobra.Command, cluster *localcluster.Cluster, nodes []netip.Addr) (err error) {
			view := newProgressView(cmd.ErrOrStderr())
			defer view.close()
			opts.Progress = view.show
			for _, node := range nodes {
				if err := cluster.Remove(cmd.Context(), node, opts); err != nil {
					return err
				}
			}
			return nil
		})
	cmd.Flags().DurationVar(&opts.Timeout, "timeout", localcluster.DefaultTimeout, "give up waiting after this long")
	return cmd
}

func newClusterIsolateCommand() *cobra.Command {
	return nodesCommand("isolate [NAME] --node IP", "Cut a node off from the other nodes, and not from this machine", true,
		func(cmd *cobra.Command, cluster *localcluster.Cluster, nodes []netip.Addr) error {
			return cluster.Isolate(cmd.Context(), nodes...)
		})
}

func newClusterHealCommand() *cobra.Command {
	return nodesCommand("heal [NAME] [--node IP]", "Connect isolated nodes again", false,
		func(cmd *cobra.Command, cluster *localcluster.Cluster, nodes []netip.Addr) error {
			return cluster.Heal(cmd.Context(), nodes...)
		})
}

func newClusterLogsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "logs NAME DIR",
		Short: "Write every node's logs and waits to a new folder, even if the cluster is down",
		Args:  cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			cluster, err := localcluster.Open(args[0])
			if err != nil {
				return err
			}
			return cluster.ExportLogs(cmd.Context(), args[1])
		},
	}
}
