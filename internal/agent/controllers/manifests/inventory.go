package manifests

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tholepin/thole/internal/resources"
)

// inventory is what one control plane wants in the cluster, and has wanted.
type inventory struct {
	node    string
	entries []entry
	// silentSince is set by another control plane, which has given up on this one.
	silentSince time.Time
	// version is that of the stored copy, or empty if there is none.
	version string
}

// entry is one object in an inventory.
type entry struct {
	ref
	Version  string `json:"version"`
	Manifest string `json:"manifest"`
	Digest   string `json:"digest"`
	// Retired is set once the object has left the config.
	Retired bool `json:"retired,omitempty"`
	memory
}

// memory is what must be known of an object after it has gone.
type memory struct {
	// Ran is set once a Job has existed.
	Ran     bool   `json:"ran,omitempty"`
	TakenBy string `json:"takenBy,omitempty"`
}

// follow returns the entries for a new set. While the set is on hold no claim is
// given up, so that the other control planes prune nothing either.
func follow(before []entry, set resources.ManifestSet) []entry {
	left := map[ref]entry{}
	for _, old := range before {
		left[old.ref] = old
	}

	var entries []entry
	for _, wanted := range set.Objects {
		next := entryOf(wanted)
		old, known := left[next.ref]
		delete(left, next.ref)
		next.Ran = old.Ran
		switch {
		case old.Digest == next.Digest:
			next.TakenBy = old.TakenBy
		case known && !old.Retired && set.NoPruneReason != "" && !slices.Contains(set.Manifests, old.Manifest):
			// The text that counts may be in the manifest that is not at hand.
			next = old
		}
		entries = append(entries, next)
	}
	for _, old := range before {
		if _, gone := left[old.ref]; gone {
			old.Retired = old.Retired || set.NoPruneReason == ""
			entries = append(entries, old)
		}
	}
	return entries
}

func entryOf(wanted resources.WantedObject) entry {
	version := (&unstructured.Unstructured{Object: wanted.Object}).GroupVersionKind().Version
	return entry{ref: refOf(wanted), Version: version, Manifest: wanted.Manifest, Digest: wanted.Digest}
}

// settle returns the entries with what a sweep has learnt.
func settle(before []entry, outcomes map[ref]outcome) []entry {
	var entries []entry
	for _, next := range before {
		switch result, done := outcomes[next.ref]; {
		case result.forget:
			continue
		case done && result.err == nil:
			next.memory = memory{Ran: next.Ran || result.Ran, TakenBy: result.TakenBy}
		}
		entries = append(entries, next)
	}
	return entries
}

// agrees reports whether two control planes want the same.
func (i inventory) agrees(other inventory) bool { return maps.Equal(i.digests(), other.digests()) }

func (i inventory) digests() map[string]bool {
	digests := map[string]bool{}
	for _, next := range i.entries {
		if !next.Retired {
			digests[next.Digest] = true
		}
	}
	return digests
}

// claim is an entry of any control plane.
type claim struct {
	entry
	node string
	own  bool
	// inForce is false for a retired entry, and for those of a silent control plane.
	inForce bool
}

// claims are looked up by a ref that has no namespace.
type claims map[ref][]claim

func indexClaims(own inventory, peers []inventory) claims {
	index := claims{}
	for _, from := range append([]inventory{own}, peers...) {
		for _, next := range from.entries {
			key := next.placed(false)
			index[key] = append(index[key], claim{entry: next, node: from.node, own: from.node == own.node, inForce: !next.Retired && from.silentSince.IsZero()})
		}
	}
	return index
}

func (c claims) on(object ref, namespaced bool) []claim {
	return slices.DeleteFunc(slices.Clone(c[object.placed(false)]), func(other claim) bool {
		return other.placed(namespaced) != object.placed(namespaced)
	})
}
