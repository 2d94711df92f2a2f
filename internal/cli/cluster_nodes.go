//go:build linux

package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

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

func newClusterLoadCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "load NAME FILE",
		Short:   "Import a Docker or OCI image archive into every node; - is standard input",
		Example: "  docker save app:dev | sudo thole cluster load thole -",
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			cluster, err := localcluster.Open(args[0])
			if err != nil {
				return err
			}
			archive := cmd.InOrStdin()
			if args[1] != "-" {
				file, err := os.Open(args[1])
				if err != nil {
					return fmt.Errorf("read the image archive: %w", err)
				}
				defer file.Close()
				archive = file
			}
			names, err := cluster.Load(cmd.Context(), archive)
			for _, name := range names {
				fmt.Fprintln(cmd.OutOrStdout(), name)
			}
			return err
		},
	}
}
