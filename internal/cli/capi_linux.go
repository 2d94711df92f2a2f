package cli

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"github.com/spf13/cobra"

	"github.com/tholepin/thole/internal/agent"
	"github.com/tholepin/thole/internal/capi"
	"github.com/tholepin/thole/internal/cluster/member"
)

// registerTimeout is how long the agent has to answer to the new credential.
const registerTimeout = 2 * time.Minute

func poolCommands() []*cobra.Command {
	return []*cobra.Command{newRegisterCommand(), {
		Use:   "unregister",
		Short: "Make this host forget its pool",
		Long:  "Make this host forget its pool. It must be free. Delete its TholeHost and Secret too.",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return agent.Offline{}.Unregister() },
	}}
}

func newRegisterCommand() *cobra.Command {
	var (
		entry     capi.Entry
		installer installFlags
	)
	cmd := &cobra.Command{
		Use:   "register",
		Short: "Put this host in a Cluster API pool, and print its objects",
		Long: `Put this host in a Cluster API pool, and print its TholeHost and Secret.

From then on the host takes its first config only from whoever has that Secret,
who can thereby become root on it. If no agent runs, or one of its settings is
given, this also does what 'thole install' does. Run again, it replaces the
credential.`,
		Example: "  ssh node1 sudo thole capi register --label rack=a | kubectl apply -n clusters -f -",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := entry.Check(); err != nil {
				return err
			}
			// This is asked first, because an agent that starts over is briefly not running.
			needsInstall := !agent.Offline{}.Running() || installer.anySetting()
			return agent.Offline{}.Register(cmd.Context(), func() error {
				if !needsInstall {
					return nil
				}
				return installer.run(cmd)
			}, func(ctx context.Context, made agent.Registration) error {
				return printRegistration(ctx, cmd, entry, made)
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&entry.Name, "name", "", "the TholeHost's name (default: the host's)")
	flags.TextVar(&entry.Address, "address", netip.Addr{}, "the `IP` address at which the management cluster reaches this host (default: that of its default route)")
	flags.StringToStringVar(&entry.Labels, "label", nil, "a label `KEY=VALUE` by which machines select the host")
	flags.StringVar(&entry.FailureDomain, "failure-domain", "", "the host's failure domain, such as its rack")
	installer.addTo(cmd, "config", "maintenance-from")
	return cmd
}

// printRegistration prints nothing until the credential has worked.
func printRegistration(ctx context.Context, cmd *cobra.Command, entry capi.Entry, made agent.Registration) error {
	host, err := member.NewPooled(netip.AddrFrom4([4]byte{127, 0, 0, 1}), made.HostCertificate, made.Client)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, registerTimeout)
	defer cancel()
	seen, err := host.AwaitObservation(ctx)
	if err != nil {
		return fmt.Errorf("try the new credential: %w; the agent must be of this version of Thole", err)
	}
	for _, problem := range seen.Problems {
		fmt.Fprintln(cmd.ErrOrStderr(), "warning: the host is not offered until this is fixed:", problem)
	}
	text, err := entry.Objects(seen, made.HostCertificate, made.Client)
	if err == nil {
		_, err = cmd.OutOrStdout().Write(text)
	}
	return err
}
