package manifests

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// situation is all that is known of one object.
type situation struct {
	// live is nil if the object does not exist.
	live *unstructured.Unstructured
	// takenBy names the tool that manages the live object, if one does.
	takenBy string
	claims  []claim
	// hold is that of the set.
	hold string
	// unrecorded is true if this node's inventory could not be written.
	unrecorded bool
}

type action int

const (
	leave action = iota
	// create fails if the object has come to exist, where apply would change it.
	create
	apply
	prune
)

// outcome is what becomes of an object, if the action succeeds.
type outcome struct {
	state  resources.ObjectState
	reason string
	memory
	// forget drops the object from the inventory.
	forget bool

	// The rest is filled in by whoever acts.
	subject   entry
	namespace string
	err       error
}

const unrecordedReason = "the inventory cannot be written"

// decideWanted is for an object that is in the config.
func decideWanted(wanted entry, s situation) (action, outcome) {
	isJob, dispute := wanted.groupKind() == jobKind, s.dispute(wanted)
	applied := outcome{state: resources.ObjectApplied, memory: memory{Ran: isJob}}
	ranOnce := outcome{state: resources.ObjectFinished, reason: "a Job is run once; give it a new name to run it again", memory: applied.memory}

	if s.live == nil {
		// The tool that deleted an object must not find it back.
		taken := s.find(func(c claim) bool { return c.TakenBy != "" && c.Digest == wanted.Digest })
		switch {
		case s.find(func(c claim) bool { return c.Ran }) != nil:
			return leave, ranOnce
		case taken != nil:
			return leave, takenOver(taken.TakenBy, "it was deleted after %s took it over")
		case isJob && s.unrecorded:
			return leave, outcome{state: resources.ObjectPending, reason: unrecordedReason}
		case dispute != "":
			return create, applied
		default:
			return apply, applied
		}
	}

	switch {
	case s.takenBy != "":
		return leave, takenOver(s.takenBy, "%s manages it")
	case isJob && hasFinished(s.live):
		return leave, ranOnce
	case s.live.GetDeletionTimestamp() != nil:
		return leave, outcome{state: resources.ObjectPending, reason: "it is being deleted, and is created again after that"}
	case s.live.GetAnnotations()[digestKey] == wanted.Digest:
		return leave, applied
	case dispute != "":
		return leave, outcome{state: resources.ObjectDeferred, reason: dispute, memory: applied.memory}
	default:
		return apply, applied
	}
}

// decideUnwanted is for an object that is only in the inventory.
func decideUnwanted(old entry, s situation) (action, outcome) {
	kept := func(format string, args ...any) (action, outcome) {
		return leave, outcome{state: resources.ObjectKept, reason: fmt.Sprintf(format, args...), memory: old.memory}
	}
	if s.hold != "" && (s.live != nil || !old.Retired) {
		return kept("%s", s.hold)
	}
	// The config may still have it, with its namespace spelled in another way.
	if s.live == nil || s.find(func(c claim) bool { return c.own && c.inForce }) != nil {
		return leave, outcome{forget: true}
	}

	annotations, peer := s.live.GetAnnotations(), s.find(func(c claim) bool { return c.inForce })
	switch choice := annotations[pruneKey]; {
	case s.takenBy != "":
		return leave, takenOver(s.takenBy, "%s manages it")
	case annotations[digestKey] == "":
		return leave, outcome{forget: true}
	case peer != nil:
		return kept("control plane %s still has it", peer.node)
	case s.unrecorded:
		return kept(unrecordedReason)
	case choice == "true":
	case choice != "":
		return kept("its annotation %s is not \"true\"", pruneKey)
	case render.DeletingLosesData(old.groupKind()):
		return kept("a %s is pruned only with the annotation %s=true", old.Kind, pruneKey)
	case annotations[adoptedKey] != "":
		return kept("it was there before its manifest, and is pruned only with the annotation %s=true", pruneKey)
	}
	return prune, outcome{forget: true}
}

func takenOver(tool, format string) outcome {
	return outcome{state: resources.ObjectTakenOver, reason: fmt.Sprintf(format, tool), memory: memory{TakenBy: tool}}
}

// dispute says why the object may be created but not changed, if that is so.
func (s situation) dispute(wanted entry) string {
	switch other := s.find(func(c claim) bool { return c.inForce && c.Digest != wanted.Digest }); {
	case s.unrecorded:
		return unrecordedReason
	case other == nil:
		return ""
	case other.own:
		return cmp.Or(s.hold, "the config has it twice, with different namespaces")
	default:
		return "control plane " + other.node + " has another text for it"
	}
}

func (s situation) find(matches func(claim) bool) *claim {
	if i := slices.IndexFunc(s.claims, matches); i >= 0 {
		return &s.claims[i]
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
