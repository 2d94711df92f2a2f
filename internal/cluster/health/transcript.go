package health

import (
	"fmt"
	"slices"
)

// Transcript turns reports into the lines that Talos sends: one check at a
// time, in its order, and a line only when it has something new to say.
type Transcript struct {
	nodes []string
	said  map[string]string
}

// Next returns the lines that a report adds.
func (t *Transcript) Next(report Report) []string {
	var nodes, lines []string
	for _, n := range report.Nodes {
		nodes = append(nodes, n.Addresses[0].String())
	}
	if t.said == nil || !slices.Equal(nodes, t.nodes) {
		t.nodes, lines = nodes, append(lines, fmt.Sprintf("discovered nodes: %q", nodes))
	}
	if t.said == nil {
		t.said = map[string]string{}
	}

	for _, result := range report.Checks {
		prefix, text := "waiting for "+result.Description+": ", result.Reason
		switch result.State {
		case OK:
			text = "OK"
		case Skipped:
			text = "SKIP"
		case Failed, Held:
		}
		if t.said[result.Name] == "" {
			lines = append(lines, prefix+"...")
		}
		if t.said[result.Name] != text {
			t.said[result.Name], lines = text, append(lines, prefix+text)
		}
		if result.State == Failed || result.State == Held {
			break
		}
	}
	return lines
}
