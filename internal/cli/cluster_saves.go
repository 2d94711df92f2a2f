//go:build linux

package cli

import (
	"fmt"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/tholepin/thole/pkg/localcluster"
)

func newClusterSaveCommand() *cobra.Command {
	var opts localcluster.SaveOptions
	cmd := &cobra.Command{
		Use:   "save NAME SAVED",
		Short: "Keep a cluster's whole state under a name, and leave it running",
		Args:  cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			cluster, err := localcluster.Open(args[0])
			if err == nil {
				err = cluster.Save(cmd.Context(), args[1], opts)
			}
			if err == nil {
				cmd.PrintErrf("Saved cluster %q as %q.\n", args[0], args[1])
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&opts.Replace, "replace", false, "replace a save of that name")
	return cmd
}

func newClusterRestoreCommand() *cobra.Command {
	var opts localcluster.RestoreOptions
	cmd := &cobra.Command{
		Use:   "restore NAME SAVED",
		Short: "Replace a cluster's nodes and all their data with those of a save",
		Args:  cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			cluster, err := localcluster.Open(args[0])
			if err != nil {
				return fmt.Errorf("%w, so use 'thole cluster create %s --from %s'", err, args[0], args[1])
			}
			view := newProgressView(cmd.ErrOrStderr())
			defer view.close()
			opts.Progress = view.show
			return cluster.Restore(cmd.Context(), args[1], opts)
		},
	}
	cmd.Flags().DurationVar(&opts.Timeout, "timeout", localcluster.DefaultTimeout, "give up waiting after this long")
	return cmd
}

func newClusterForgetCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "forget SAVED",
		Short: "Delete a save",
		Args:  cobra.ExactArgs(1),
		RunE:  func(cmd *cobra.Command, args []string) error { return localcluster.Forget(cmd.Context(), args[0]) },
	}
}

func newClusterSavesCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "saves",
		Short: "List the saves",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			saves, err := localcluster.Saves()
			w := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 3, ' ', 0)
			defer w.Flush()
			fmt.Fprintln(w, "SAVE\tCLUSTER\tNODES\tTIME")
			for _, save := range saves {
				fmt.Fprintf(w, "%s\t%s\t%d\t%s\n", save.Name, save.Cluster, save.Nodes, save.Time.Local().Format(time.DateTime))
			}
			return err
		},
	}
}

func newClusterCleanCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "clean",
		Short: "Delete the unpacked images that are kept for later clusters",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return localcluster.CleanImages(cmd.Context()) },
	}
}
