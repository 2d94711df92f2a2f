//go:build !linux

package cli

import "github.com/spf13/cobra"

func nodeCommands() []*cobra.Command { return nil }

func poolCommands() []*cobra.Command { return nil }
