package cli

import (
	"github.com/spf13/cobra"

	"github.com/tholepin/thole/internal/agent"
	"github.com/tholepin/thole/internal/host/footprint"
	"github.com/tholepin/thole/internal/render"
)

func newKubePrismCommand() *cobra.Command {
	return &cobra.Command{
		Use:    render.KubePrismService + " ADDRESS",
		Short:  "Run KubePrism; the agent does this",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			// The proxy uses little of what the whole program's start has loaded.
			footprint.Shrink()
			return agent.RunKubePrism(cmd.Context(), args[0])
		},
	}
}
