package cli

import (
	"github.com/spf13/cobra"

	"github.com/tholepin/thole/internal/helm"
)

func newHelmCommand() *cobra.Command {
	return &cobra.Command{
		Use:    helm.Command,
		Short:  "Bring one Helm release in line with its HelmChart; the agent starts it",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return helm.Serve(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout())
		},
	}
}
