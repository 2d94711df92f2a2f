package cli

import (
	"errors"
	"fmt"
	"net"

	"github.com/spf13/cobra"

	"github.com/tholepin/thole/internal/discovery"
)

func discoveryCommands() []*cobra.Command {
	cmd := &cobra.Command{
		Use:   "discovery",
		Short: "Run a discovery service of your own",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newDiscoveryServeCommand())
	return []*cobra.Command{cmd}
}

func newDiscoveryServeCommand() *cobra.Command {
	var (
		server                    discovery.Server
		listen, certFile, keyFile string
		plaintext                 bool
	)
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve Talos's discovery protocol",
		Long: `Serve Talos's discovery protocol.

Nodes find the service through cluster.discovery.registries.service.endpoint.
It cannot read their records, and keeps them in memory only.`,
		Example: "  thole discovery serve --tls-cert fullchain.pem --tls-key key.pem",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			scheme := "http"
			switch {
			case server.MaxAffiliates < 1:
				return errors.New("serve discovery: --max-affiliates must be at least 1")
			case plaintext && certFile == "" && keyFile == "":
			case plaintext || certFile == "" || keyFile == "":
				return errors.New("serve discovery: give either --tls-cert and --tls-key, or --plaintext")
			default:
				scheme = "https"
				if server.TLS, err = discovery.ServerTLS(certFile, keyFile); err != nil {
					return err
				}
			}
			listener, err := new(net.ListenConfig).Listen(cmd.Context(), "tcp", listen)
			if err != nil {
				return fmt.Errorf("serve discovery: %w; choose another address with --listen", err)
			}
			cmd.PrintErrf("serving %s://%s\n", scheme, listener.Addr())
			return server.Serve(cmd.Context(), listener)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&listen, "listen", ":3000", "the `ADDRESS` to listen on")
	flags.StringVar(&certFile, "tls-cert", "", "the `FILE` with the certificate and its chain; a renewed one is picked up")
	flags.StringVar(&keyFile, "tls-key", "", "the `FILE` with the certificate's key")
	flags.BoolVar(&plaintext, "plaintext", false, "serve without TLS, for an http:// endpoint")
	flags.StringArrayVar(&server.ClusterIDs, "cluster-id", nil, "serve only the cluster with this `ID` (repeatable)")
	flags.IntVar(&server.MaxAffiliates, "max-affiliates", discovery.DefaultMaxAffiliates, "store at most `N` nodes, in all clusters together")
	return cmd
}
