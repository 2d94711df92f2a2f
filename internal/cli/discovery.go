package cli

import "github.com/spf13/cobra"

func discoveryCommands() []*cobra.Command { return nil }
