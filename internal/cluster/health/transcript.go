package health

import (
	"fmt"
	"slices"
)

// Transcript turns reports into the progress lines of Talos's HealthCheck call: one
// check at a time, in Talos's order, and a line only when a check's text has changed.
type Transcript struct {
	nodes    []string
	lastText map[string]string
}

// Next returns the lines that a report adds.
func (t *Transcript) Next(report Report) []string {
	var nodes, lines []string
	for _, n := range report.Nodes {
		nodes = append(nodes, n.Addresses[0].String())
	}
	if t.lastText == nil || !slices.Equal(nodes, t.nodes) {
		t.nodes, lines = nodes, append(lines, fmt.Sprintf("discovered nodes: %q", nodes))
	}
	if t.lastText == nil {
		t.lastText = map[string]string{}
	}

	for _, result := range report.Checks {
		prefix, text := "waiting for "+result.Description+": ", result.Reason
		switch result.State {
		case OK:
			text = "OK"
		case Skipped:
			text = "SKIP"
		case Failed, Blocked:
		}
		if t.lastText[result.Name] == "" {
			lines = append(lines, prefix+"...")
		}
		if t.lastText[result.Name] != text {
			t.lastText[result.Name], lines = text, append(lines, prefix+text)
		}
		if result.State == Failed || result.State == Blocked {
			break
		}
	}
	return lines
}
