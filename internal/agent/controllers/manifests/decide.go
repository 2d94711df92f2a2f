package manifests

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// observed is all that a decision knows about one object.
type observed struct {
	// live is nil if the object does not exist.
	live *unstructured.Unstructured
	// managedBy names the tool that manages the live object, if one does.
	managedBy string
	// entries are those that any inventory has for the object.
	entries []nodeEntry
	// noPruneReason, if not empty, says why nothing may be pruned for now.
	noPruneReason string
	// unsaved is true if this node's inventory could not be written.
	unsaved bool
}

type action int

const (
	skip action = iota
	apply
	prune
)

// outcome is what becomes of an object, if the action succeeds.
type outcome struct {
	state  resources.ObjectState
	reason string
	history
	// untrack drops the object from the inventory.
	untrack bool

	// The syncer fills in the remaining fields.
	subject   entry
	namespace string
	// adopted is true if the object existed before its manifest.
	adopted bool
	// needsLease is true if the action was only a dry run, which succeeded.
	needsLease bool
	err        error
}

const unsavedReason = "the inventory cannot be written"

// decideWanted decides about an object that is in the config.
func decideWanted(wanted entry, o observed) (action, outcome) {
	isJob, conflict := wanted.groupKind() == jobKind, o.conflict(wanted)
	applied := outcome{state: resources.ObjectApplied, history: history{Ran: isJob}}
	ranOnce := outcome{state: resources.ObjectFinished, reason: "a Job is run once; give it a new name to run it again", history: applied.history}

	if o.live == nil {
		// An object that its managing tool has deleted stays deleted until its text changes.
		managed := o.find(func(e nodeEntry) bool { return e.ManagedBy != "" && e.Digest == wanted.Digest })
		switch {
		case o.find(func(e nodeEntry) bool { return e.Ran }) != nil:
			return skip, ranOnce
		case managed != nil:
			return skip, managedByTool(managed.ManagedBy, "it was deleted after %s took it over")
		case isJob && o.unsaved:
			return skip, outcome{state: resources.ObjectPending, reason: unsavedReason}
		default:
			return apply, applied
		}
	}

	switch {
	case o.managedBy != "":
		return skip, managedByTool(o.managedBy, "%s manages it")
	case isJob && hasFinished(o.live):
		return skip, ranOnce
	case o.live.GetDeletionTimestamp() != nil:
		return skip, outcome{state: resources.ObjectPending, reason: "it is being deleted, and is created again after that"}
	case o.live.GetAnnotations()[digestKey] == wanted.Digest:
		return skip, applied
	case conflict != "":
		return skip, outcome{state: resources.ObjectDeferred, reason: conflict, history: applied.history}
	default:
		return apply, applied
	}
}

// decideUnwanted decides about an object that is in the inventory but not in the config.
func decideUnwanted(old entry, o observed) (action, outcome) {
	kept := func(format string, args ...any) (action, outcome) {
		return skip, outcome{state: resources.ObjectKept, reason: fmt.Sprintf(format, args...), history: old.history}
	}
	if o.noPruneReason != "" && (o.live != nil || !old.Removed) {
		return kept("%s", o.noPruneReason)
	}
	// The config may still have it, with its namespace spelled in another way.
	if o.live == nil || o.find(func(e nodeEntry) bool { return e.own && e.active }) != nil {
		return skip, outcome{untrack: true}
	}

	annotations, peer := o.live.GetAnnotations(), o.find(func(e nodeEntry) bool { return e.active })
	switch choice := annotations[pruneKey]; {
	case o.managedBy != "":
		return skip, managedByTool(o.managedBy, "%s manages it")
	case annotations[digestKey] == "":
		return skip, outcome{untrack: true}
	case peer != nil:
		return kept("control plane %s still has it", peer.node)
	case o.unsaved:
		return kept(unsavedReason)
	case choice == "true":
	case choice != "":
		return kept("its annotation %s is not \"true\"", pruneKey)
	case render.DeletingLosesData(old.groupKind()):
		return kept("a %s is pruned only with the annotation %s=true", old.Kind, pruneKey)
	case annotations[adoptedKey] != "":
		return kept("it was there before its manifest, and is pruned only with the annotation %s=true", pruneKey)
	}
	return prune, outcome{untrack: true}
}

func managedByTool(tool, format string) outcome {
	return outcome{state: resources.ObjectTakenOver, reason: fmt.Sprintf(format, tool), history: history{ManagedBy: tool}}
}

// conflict says why the object may be created but not changed, if that is so.
func (o observed) conflict(wanted entry) string {
	switch other := o.find(func(e nodeEntry) bool { return e.active && e.Digest != wanted.Digest }); {
	case o.unsaved:
		return unsavedReason
	case other == nil:
		return ""
	case other.own:
		return cmp.Or(o.noPruneReason, "the config has it twice, with different namespaces")
	default:
		return "control plane " + other.node + " has another text for it"
	}
}

func (o observed) find(matches func(nodeEntry) bool) *nodeEntry {
	if i := slices.IndexFunc(o.entries, matches); i >= 0 {
		return &o.entries[i]
	}
	return nil
}

func hasFinished(job *unstructured.Unstructured) bool {
	conditions, _, _ := unstructured.NestedSlice(job.Object, "status", "conditions")
	return slices.ContainsFunc(conditions, func(item any) bool {
		condition, _ := item.(map[string]any)
		return (condition["type"] == "Complete" || condition["type"] == "Failed") && condition["status"] == "True"
	})
}
