package cli

import (
	"fmt"
	"text/tabwriter"

	"github.com/spf13/cobra"
	semver "k8s.io/apimachinery/pkg/util/version"

	"github.com/tholepin/thole/internal/cluster/addon"
)

func newAddonCommand() *cobra.Command {
	cmd := newGroupCommand("addon", "Give a cluster storage, a load balancer, metrics or ingress")
	cmd.AddCommand(newAddonListCommand(), newAddonPatchCommand())
	return cmd
}

func newAddonListCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the add-ons",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			w := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			fmt.Fprintln(w, "NAME\tPROGRAM\tVERSION\tGIVES")
			for _, known := range addon.All {
				fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", known.Name, known.Upstream, known.Images[0].Tag, known.Gives)
			}
			return w.Flush()
		},
	}
}

func newAddonPatchCommand() *cobra.Command {
	var (
		target addon.Target
		remove bool
		talos  string
	)
	cmd := &cobra.Command{
		Use:   "patch NAME...",
		Short: "Print the machine config patch that installs add-ons",
		Long: `Print the machine config patch that installs add-ons.

Apply it to every control plane. With metrics, the workers need the patch from
--worker too. The load balancer is named with free addresses of the nodes'
network: loadbalancer=RANGE[,RANGE], each as FIRST-LAST or as a subnet.`,
		Example: `  thole addon patch storage loadbalancer=192.0.2.240-192.0.2.250 ingress >addons.yaml
  talosctl --nodes 192.0.2.11 patch mc --patch @addons.yaml`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			choices, err := addon.Parse(args...)
			if err != nil {
				return err
			}
			version, err := semver.ParseGeneric(talos)
			if err != nil {
				return fmt.Errorf("--talos-version %q: write it like 1.14", talos)
			}
			target.KubeletDocument = version.AtLeast(semver.MajorMinor(1, 14))

			patch := choices.Patch(target)
			if remove {
				patch = choices.RemovalPatch()
			} else if err := choices.Check(); err != nil && !target.Worker {
				return err
			}
			if len(patch) == 0 {
				return fmt.Errorf("a worker needs no patch for these add-ons; only %s changes it", addon.Metrics)
			}
			if !remove && !target.Worker && choices.Find(addon.Metrics) != nil {
				cmd.PrintErrln("note: the workers need the patch from 'thole addon patch metrics --worker'")
			}
			_, err = cmd.OutOrStdout().Write(patch)
			return err
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&target.Worker, "worker", false, "print the patch for workers")
	flags.BoolVar(&remove, "remove", false, "print the patch that removes the add-ons from a control plane")
	flags.StringVar(&talos, "talos-version", "1.12", "the `VERSION` of Talos that the configs were generated for")
	cmd.MarkFlagsMutuallyExclusive("worker", "remove")
	return cmd
}
