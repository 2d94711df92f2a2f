package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/tholepin/thole/internal/cluster/health"
)

// healthView shows the progress of a health check: on a terminal as the whole report, redrawn, and
// otherwise as a line for each new root cause.
type healthView struct {
	out io.Writer
	// size is nil unless out is a terminal.
	size    func() (width, height int, err error)
	started time.Time
	drawn   int
	cause   string
}

func newHealthView(out io.Writer) *healthView {
	v := &healthView{out: out, started: time.Now()}
	if f, ok := out.(*os.File); ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" {
		v.size = func() (int, int, error) { return term.GetSize(int(f.Fd())) }
	}
	return v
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

	width, height, err := v.size()
	if err != nil || width < 2 || height < 2 {
		width, height = 80, 24
	}
	// Cut the report to the terminal: lines that wrap or scroll away cannot be redrawn.
	lines := strings.Split(fmt.Sprintf("waiting (%s)\n%s", elapsed, healthText(report)), "\n")
	lines = lines[:min(len(lines), height-1)]
	for i, line := range lines {
		runes := []rune(line)
		lines[i] = string(runes[:min(len(runes), width-1)])
	}
	v.clear()
	v.drawn = len(lines)
	fmt.Fprintln(v.out, strings.Join(lines, "\n"))
}

func (v *healthView) clear() {
	if v.drawn > 0 {
		fmt.Fprintf(v.out, "\x1b[%dA\r\x1b[J", v.drawn)
		v.drawn = 0
	}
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
