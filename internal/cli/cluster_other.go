//go:build !linux

package cli

import "github.com/spf13/cobra"

// Local clusters are made of Linux namespaces.
func clusterCommands() []*cobra.Command { return nil }
