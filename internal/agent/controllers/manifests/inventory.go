package manifests

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tholepin/thole/internal/resources"
)

// inventory lists the objects that one control plane wants, and those that it has yet to prune.
type inventory struct {
	node    string
	entries []entry
	// expiredAt is when another control plane found this one's heartbeat overdue, or zero.
	expiredAt time.Time
	// wantsLease is set while the control plane has a write that the leader has not made.
	wantsLease bool
	// resourceVersion is that of the ConfigMap, or empty if there is none.
	resourceVersion string
}

// entry is one object in an inventory. Earlier releases read and write the same JSON.
type entry struct {
	ref
	Version  string `json:"version"`
	Manifest string `json:"manifest"`
	Digest   string `json:"digest"`
	// Removed is set once the object has left the config.
	Removed bool `json:"retired,omitempty"`
	history
}

// history has the reasons not to recreate an object once it has been deleted.
type history struct {
	// Ran is set once a Job has existed.
	Ran bool `json:"ran,omitempty"`
	// ManagedBy names the tool, such as Helm, that manages the object.
	ManagedBy string `json:"takenBy,omitempty"`
}

func entryOf(wanted resources.WantedObject) entry {
	version := (&unstructured.Unstructured{Object: wanted.Object}).GroupVersionKind().Version
	return entry{ref: refOf(wanted), Version: version, Manifest: wanted.Manifest, Digest: wanted.Digest}
}

// entriesFor returns an inventory's entries after a change to the given set. While the set
// forbids pruning, no entry is marked as removed, so other control planes prune nothing either.
func entriesFor(before []entry, set resources.ManifestSet) []entry {
	unwanted := map[ref]entry{}
	for _, old := range before {
		unwanted[old.ref] = old
	}

	var entries []entry
	for _, wanted := range set.Objects {
		next := entryOf(wanted)
		old, known := unwanted[next.ref]
		delete(unwanted, next.ref)
		next.Ran = old.Ran
		switch {
		case old.Digest == next.Digest:
			next.ManagedBy = old.ManagedBy
		case known && !old.Removed && set.NoPruneReason != "" && !slices.Contains(set.Manifests, old.Manifest):
			// The manifest that is missing may still have the definition that counts.
			next = old
		}
		entries = append(entries, next)
	}
	for _, old := range before {
		if _, gone := unwanted[old.ref]; gone {
			old.Removed = old.Removed || set.NoPruneReason == ""
			entries = append(entries, old)
		}
	}
	return entries
}

// entriesAfter returns an inventory's entries after a sync with the given outcomes.
func entriesAfter(before []entry, outcomes map[ref]outcome) []entry {
	var entries []entry
	for _, next := range before {
		switch result, done := outcomes[next.ref]; {
		case result.untrack:
			continue
		case done && result.err == nil:
			next.history = history{Ran: next.Ran || result.Ran, ManagedBy: result.ManagedBy}
		}
		entries = append(entries, next)
	}
	return entries
}

func (i inventory) expired() bool { return !i.expiredAt.IsZero() }

// wantedDigests is equal for two control planes that want the same objects.
func (i inventory) wantedDigests() map[string]bool {
	digests := map[string]bool{}
	for _, next := range i.entries {
		if !next.Removed {
			digests[next.Digest] = true
		}
	}
	return digests
}

func (i inventory) agrees(other inventory) bool {
	return maps.Equal(i.wantedDigests(), other.wantedDigests())
}

// shouldYield reports whether a control plane should leave the Lease to a peer. It never
// does while it wants the Lease itself, so a peer that asked and then died blocks nothing.
func shouldYield(wantsLease bool, peers []inventory) bool {
	return !wantsLease && slices.ContainsFunc(peers, func(peer inventory) bool { return peer.wantsLease })
}

// nodeEntry is an entry together with the control plane that lists it.
type nodeEntry struct {
	entry
	node string
	own  bool
	// active is false if the entry is removed, or its inventory has expired.
	active bool
}

// entryIndex has the entries of all inventories, by a ref without a namespace.
type entryIndex map[ref][]nodeEntry

func indexEntries(own inventory, peers []inventory) entryIndex {
	index := entryIndex{}
	for _, from := range append([]inventory{own}, peers...) {
		for _, next := range from.entries {
			key := next.scoped(false)
			index[key] = append(index[key], nodeEntry{entry: next, node: from.node, own: from.node == own.node, active: !next.Removed && !from.expired()})
		}
	}
	return index
}

// lookup returns the entries for one object, however each spells its namespace.
func (index entryIndex) lookup(object ref, namespaced bool) []nodeEntry {
	return slices.DeleteFunc(slices.Clone(index[object.scoped(false)]), func(other nodeEntry) bool {
		return other.scoped(namespaced) != object.scoped(namespaced)
	})
}
