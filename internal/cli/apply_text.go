package cli

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/tholepin/thole/internal/cluster/apply"
	"github.com/tholepin/thole/internal/cluster/clusterfile"
)

var actionTexts = map[apply.Action]string{
	apply.None:         "matches the file",
	apply.Bootstrap:    "would start a new cluster",
	apply.Join:         "would join as a ROLE",
	apply.Change:       "would change",
	apply.ChangeRole:   "would be drained, leave the cluster, and join as a ROLE",
	apply.UpgradeThole: "would keep its config",
	apply.Remove:       "would be drained, reset and removed",
	apply.Unlisted:     "is not in the file, and stays; --prune would remove it",
	apply.Unreachable:  "does not answer",
}

// planText shows each node under its name. Nodes with the same plan share one entry.
func planText(plan *apply.Plan) string {
	var (
		order  []string
		groups = map[string][]apply.NodePlan{}
		text   strings.Builder
	)
	for _, n := range plan.Nodes {
		key := sameness(n)
		if groups[key] = append(groups[key], n); len(groups[key]) == 1 {
			order = append(order, key)
		}
	}
	if plan.Upgrade != nil {
		fmt.Fprintf(&text, "Kubernetes would go from %s to %s: first a snapshot of etcd, then the API servers, then the rest.\n\n", plan.Upgrade.From, plan.Upgrade.To)
	}
	for _, key := range order {
		for _, n := range groups[key] {
			fmt.Fprintln(&text, n)
		}
		for line := range strings.Lines(nodePlanText(groups[key][0])) {
			text.WriteString("    " + line)
		}
		text.WriteString("\n")
	}
	text.WriteString(prefixed("warning: ", plan.Warnings) + prefixed("refused: ", plan.Refusals))
	switch {
	case plan.Changes || plan.Refused():
	case len(plan.With(apply.Unreachable)) > 0:
		text.WriteString("The nodes that answer match the file.\n")
	default:
		text.WriteString("Nothing to do.\n")
	}
	return text.String()
}

func nodePlanText(n apply.NodePlan) string {
	text := strings.Replace(actionTexts[n.Action], "ROLE", n.Role, 1)
	if n.Action == apply.Remove && n.Reason != "" {
		text = "would be removed"
	}
	if n.Reason != "" {
		text += ": " + n.Reason
	}
	if n.Install {
		text += "\nThole would first be installed, over SSH"
	}
	if n.Thole != nil {
		text += fmt.Sprintf("\nThole would go from %s to %s, while pods keep running", n.Thole.From, n.Thole.To)
	}
	// The diff's first two lines name its sides, which says nothing here.
	diff := diffHeader.ReplaceAllString(n.Diff, "")
	return prefixed("", slices.DeleteFunc([]string{text, strings.TrimSpace(diff), n.Summary}, func(part string) bool { return part == "" })) +
		prefixed("warning: ", n.Warnings) + prefixed("refused: ", n.Refusals)
}

func prefixed(prefix string, lines []string) (text string) {
	for _, line := range lines {
		text += prefix + line + "\n"
	}
	return text
}

var (
	diffHeader = regexp.MustCompile(`^--- .*\n\+\+\+ .*\n`)
	// diffContext matches what differs between two nodes that get the same change: the unchanged
	// lines, their numbers, and the tags of masked secrets.
	diffContext = regexp.MustCompile(`(?m)^[ @].*\n|<secret \w+>`)
)

func sameness(n apply.NodePlan) string {
	n.Diff = diffContext.ReplaceAllString(n.Diff, "")
	return nodePlanText(n)
}

var hasTexts = []struct {
	has  apply.Has
	text string
}{
	{apply.HasNew, "have the file's config"},
	{apply.HasNewAPIServer, "have the new API server, and otherwise their earlier config"},
	{apply.HasRejected, "have the file's config, and run without the change that they rolled back"},
	{apply.HasEarlier, "have their earlier config"},
	{apply.HasNone, "have no config"},
	{apply.HasUnknown, "may have either config"},
}

// resultText says, after a failure, which nodes have which config.
func resultText(file *clusterfile.File, output applyOutput) (text string) {
	if output.Snapshot != "" {
		text = "The snapshot from before the upgrade is " + output.Snapshot + ".\n"
	}
	if output.Error == "" {
		return text + fmt.Sprintf("The cluster %s is healthy. Its credentials are %s and %s.\n", file.Name, file.Beside("talosconfig"), file.Beside("kubeconfig"))
	}
	for _, state := range hasTexts {
		var names []string
		for _, n := range output.Plan.Nodes {
			if output.Configs[n.String()] == state.has {
				names = append(names, n.String())
			}
		}
		if names != nil {
			text += fmt.Sprintf("These nodes %s: %s\n", state.text, strings.Join(names, ", "))
		}
	}
	return text
}

func statusText(status apply.Status) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NODE\tADDRESS\tROLE\tKUBERNETES\tTHOLE\tHEALTH\tDRIFT\tWAITING FOR")
	for _, n := range status.Nodes {
		cells := []string{n.Name, n.Address.String(), n.Role, n.Kubernetes, n.Thole, string(n.Health), string(n.Drift), oneLine(n.Wait)}
		for i, cell := range cells {
			cells[i] = cmp.Or(cell, "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	table.Flush()
	for _, problem := range status.Problems {
		fmt.Fprintf(&text, "\n%s\n", problem)
	}
	return text.String()
}
