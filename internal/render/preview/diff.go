package preview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/textdiff"
	"go.yaml.in/yaml/v4"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/render"
)

// Changes is how one plan differs from another.
type Changes struct {
	// Diff is a unified diff, and empty if there is no difference.
	Diff string
	// Restarts, Starts and Removals name what would be restarted, newly started, and
	// stopped or deleted.
	Restarts, Starts, Removals []string
}

// Compare returns what would change on a node that goes from one plan to another.
func Compare(before, after *render.Plan) (Changes, error) {
	mask := comparingMasker()
	old, next := documents(before, mask), documents(after, mask)
	oldText, nextText := byTitle(old), byTitle(next)
	oldSubjects, nextSubjects := subjects(old), subjects(next)

	var changes Changes
	done := map[string]bool{}
	for _, doc := range slices.Concat(next, old) {
		if done[doc.title] || oldText[doc.title] == nextText[doc.title] {
			continue
		}
		done[doc.title] = true
		diff, err := textdiff.DiffWithCustomPaths(oldText[doc.title], nextText[doc.title], doc.title, doc.title)
		if err != nil {
			return changes, fmt.Errorf("compare %s: %w", doc.title, err)
		}
		changes.Diff += diff
		switch {
		case doc.restarts == "" || !nextSubjects[doc.restarts]:
		case !oldSubjects[doc.restarts]:
			changes.Starts = appendNew(changes.Starts, doc.restarts)
		default:
			changes.Restarts = appendNew(changes.Restarts, doc.restarts)
		}
	}
	for _, doc := range old {
		if doc.subject != "" && !nextSubjects[doc.subject] && !doc.kept {
			changes.Removals = appendNew(changes.Removals, doc.subject)
		}
	}
	return changes, nil
}

// Summary has a line for what would restart, and one each for what would be started
// and removed if there is any.
func (c Changes) Summary() string {
	summary := "Would restart: " + cmp.Or(strings.Join(c.Restarts, ", "), "nothing")
	if len(c.Starts) > 0 {
		summary += "\nWould start: " + strings.Join(c.Starts, ", ")
	}
	if len(c.Removals) > 0 {
		summary += "\nWould remove: " + strings.Join(c.Removals, ", ")
	}
	return summary
}

func appendNew(list []string, item string) []string {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

func subjects(documents []document) map[string]bool {
	all := map[string]bool{}
	for _, doc := range documents {
		all[doc.subject] = true
	}
	return all
}

func byTitle(documents []document) map[string]string {
	texts := map[string]string{}
	for _, doc := range documents {
		texts[doc.title] += doc.text
	}
	return texts
}

// ConfigDiff returns a unified diff of two configs that have been loaded.
// Comments and the order of keys make no difference.
func ConfigDiff(before, after []byte) (string, error) {
	mask := comparingMasker()
	var texts [2]string
	for i, text := range [][]byte{before, after} {
		roots, err := config.ParseYAML(text)
		if err != nil {
			return "", err
		}
		for _, root := range roots {
			quoteKeys(root)
			var document config.Object
			if err := root.Decode(&document); err != nil {
				return "", fmt.Errorf("read the document on line %d: it is not a mapping", root.Line)
			}
			masked, err := yaml.Marshal(mask.tree(document))
			if err != nil {
				return "", err
			}
			texts[i] += "---\n" + string(masked)
		}
	}
	return textdiff.DiffWithCustomPaths(texts[0], texts[1], "active", "new")
}

// quoteKeys makes every key text, so that every mapping decodes to the one type
// that the masker looks into.
func quoteKeys(node *yaml.Node) {
	for i, child := range node.Content {
		if node.Kind == yaml.MappingNode && i%2 == 0 && child.ShortTag() != "!!merge" {
			child.Tag = "!!str"
		}
		quoteKeys(child)
	}
}
