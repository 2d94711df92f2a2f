package health

import (
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"

	"github.com/tholepin/thole/internal/resources"
)

// configCheck is the name of the check for config changes. Talos has no such check, so
// a report lists it only when it fails.
const configCheck = "config"

// checkConfig fails while a change to a node's config is pending or on trial. A change
// restarts programs, so the node's other findings are treated as its consequences. A
// refused or rolled-back change makes Run return at once, unless a newer change has
// begun.
func checkConfig(s *snapshot, e *evaluation) {
	for _, n := range s.nodes {
		for _, diagnostic := range n.diagnostics.value {
			if n.change() == nil && isRejection(diagnostic) {
				e.diagnostic(n, diagnostic).rejected = true
			}
		}
	}
	for _, n := range s.nodes {
		if change := n.change(); change != nil {
			e.fail(n, "wait, or follow it with: "+talosctl(n, "get waits"), "a config change is under way: %s", change.Reason)
		} else if !denied(n.waits.err) {
			e.wasRead(n, "its waits", n.waits.err)
		}
	}
}

// change returns the node's Wait for a change of its config, or nil.
func (n *node) change() *resources.Wait {
	if i := slices.IndexFunc(n.waits.value, isChange); i >= 0 {
		return n.waits.value[i].Spec
	}
	return nil
}

func isChange(wait resources.Item[resources.Wait]) bool {
	return strings.HasSuffix(wait.ID, resources.ConfigChangeSuffix)
}

func isRejection(diagnostic resources.Item[runtime.DiagnosticSpec]) bool {
	return strings.HasSuffix(diagnostic.ID, resources.ChangeRejectedSuffix)
}
