package cli

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/tholepin/thole/internal/cluster/health"
)

// healthView shows the progress of a health check: on a terminal as the whole report, redrawn, and
// otherwise as a line for each new root cause.
type healthView struct {
	screen
	started time.Time
	cause   string
}

func newHealthView(out io.Writer) *healthView {
	return &healthView{screen: newScreen(out), started: time.Now()}
}

func (v *healthView) show(report health.Report) {
	if report.Status == health.Healthy {
		return
	}
	elapsed := time.Since(v.started).Round(time.Second)
	if v.size == nil {
		if cause := report.Problems[0].Headline(); cause != v.cause {
			v.cause = cause
			fmt.Fprintf(v.out, "waiting (%s): %s\n", elapsed, cause)
		}
		return
	}

	v.draw(strings.Split(fmt.Sprintf("waiting (%s)\n%s", elapsed, healthText(report)), "\n"))
}

var healthMarks = map[health.State]string{health.OK: "ok  ", health.Skipped: "skip", health.Failed: "FAIL", health.Blocked: "held"}

// healthText formats a report, with the root cause on its first line.
func healthText(report health.Report) string {
	text := fmt.Sprintf("%s: %s", report.Status, report.Explain())
	if report.Status == health.Healthy {
		var nodes []string
		for _, node := range report.Nodes {
			nodes = append(nodes, node.String())
		}
		text += strings.Join(nodes, ", ")
	}
	if limits := report.UncheckedNote(); limits != "" {
		text += "\n" + limits
	}
	if len(report.Checks) > 0 {
		text += "\n"
	}
	for _, check := range report.Checks {
		text += "\n" + healthMarks[check.State] + " " + check.Description
		if (check.State == health.OK || check.State == health.Skipped) && check.Reason != "" {
			text += " (" + check.Reason + ")"
		}
	}
	return text
}
