package health

import (
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"

	"github.com/tholepin/thole/internal/resources"
)

// configCheck is not one of Talos's checks, so a report lists it only while it does not pass.
const configCheck = "config"

// judgeConfig fails while a change of a node's config is pending or on trial. That
// finding holds back the node's others, as the change restarts programs. A change
// that was refused or rolled back ends the wait, unless another has followed it.
func judgeConfig(s *snapshot, v *verdict) {
	for _, n := range s.nodes {
		for _, diagnostic := range n.diagnostics.value {
			if n.change() == nil && isRejection(diagnostic) {
				v.diagnostic(n, diagnostic).final = true
			}
		}
	}
	for _, n := range s.nodes {
		if change := n.change(); change != nil {
			v.fail(n, "wait, or follow it with: "+talosctl(n, "get waits"), "a config change is under way: %s", change.Reason)
		} else if !denied(n.waits.err) {
			v.has(n, "its waits", n.waits.err)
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
