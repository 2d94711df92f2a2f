package cli

import (
	"github.com/spf13/cobra"

	"github.com/tholepin/thole/internal/agent"
	"github.com/tholepin/thole/internal/render"
)

func newKubePrismCommand() *cobra.Command {
	return &cobra.Command{
		Use:    render.KubePrismService + " ADDRESS",
		Short:  "Run KubePrism, the node's load balancer for the Kubernetes API; the agent starts it",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return agent.RunKubePrism(cmd.Context(), args[0])
		},
	}
}
