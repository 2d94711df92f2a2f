package cli

import (
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/tholepin/thole/internal/agent"
	"github.com/tholepin/thole/internal/render"
)

func newKubePrismCommand() *cobra.Command {
	return &cobra.Command{
		Use:    render.KubePrismService + " ADDRESS",
		Short:  "Run KubePrism; the agent does this",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			// A proxy allocates too little to collect the garbage of the program's start by itself.
			debug.FreeOSMemory()
			return agent.RunKubePrism(cmd.Context(), args[0])
		},
	}
}
