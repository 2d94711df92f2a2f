//go:build linux

package cli

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/tholepin/thole/pkg/localcluster"
)

const (
	timingsUsage  = "draw the start of each node as a timeline"
	timelineWidth = 48
)

func showTimings(cmd *cobra.Command, cluster *localcluster.Cluster, started time.Time) {
	ended := time.Now()
	moments, err := cluster.Timeline(cmd.Context())
	if err != nil {
		cmd.PrintErrln("warning:", err)
	}
	drawTimeline(cmd.OutOrStdout(), cluster.Nodes(), moments, started, ended)
}

// drawTimeline draws a bar for each step, from the node's previous step to this one.
func drawTimeline(out io.Writer, nodes []localcluster.Node, moments []localcluster.Moment, started, ended time.Time) {
	column := func(at time.Time) int {
		return min(int(timelineWidth*at.Sub(started)/max(ended.Sub(started), 1)), timelineWidth)
	}
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, node := range nodes {
		last := started
		for _, moment := range moments {
			if moment.Node != node.Name || moment.Time.Before(started) {
				continue
			}
			if last.Equal(started) {
				fmt.Fprintf(w, "\n%s\n", node.Name)
			}
			from, to := column(last), column(moment.Time)
			fmt.Fprintf(w, "  %6s\t%s\t%s%s|\n", seconds(moment.Time.Sub(started)), moment.Step, strings.Repeat(" ", from), strings.Repeat("=", to-from))
			last = moment.Time
		}
	}
	_ = w.Flush() // A timeline that cannot be printed must not fail the command.
}
