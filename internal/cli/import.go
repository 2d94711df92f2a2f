package cli

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/spf13/cobra"

	"github.com/tholepin/thole/internal/cluster/apply"
	"github.com/tholepin/thole/internal/cluster/member"
)

func newImportCommand() *cobra.Command {
	var (
		access talosAccess
		file   string
	)
	cmd := &cobra.Command{
		Use: "import", Short: "Write the cluster file of a running cluster", Args: cobra.NoArgs,
		Long: "Write the cluster file of a running cluster, with its secrets and each node's config beside it. Those hold the cluster's keys.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			config, err := access.load()
			if err != nil {
				return err
			}
			context := config.Contexts[config.Context]
			credentials, err := member.CredentialsOf(context)
			if err != nil {
				return fmt.Errorf("read the talosconfig: %w", err)
			}
			var endpoints []netip.Addr
			for _, endpoint := range context.Endpoints {
				if host, _, err := net.SplitHostPort(endpoint); err == nil {
					endpoint = host
				}
				addr, err := netip.ParseAddr(endpoint)
				if err != nil {
					return fmt.Errorf("the endpoint %q is not an IP address; give that of a control plane with --endpoints", endpoint)
				}
				endpoints = append(endpoints, addr)
			}
			paths, err := apply.Import(cmd.Context(), credentials, endpoints, file)
			if err == nil {
				_, err = fmt.Fprint(cmd.OutOrStdout(), prefixed("wrote ", paths), "All but ", file, " hold the cluster's keys; keep them out of git, or encrypt them.\n")
			}
			return err
		},
	}
	access.addFlags(cmd.Flags())
	cmd.Flags().StringVarP(&file, "file", "f", "cluster.yaml", "the cluster `FILE` to write")
	return cmd
}
