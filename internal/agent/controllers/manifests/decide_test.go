package manifests

import (
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/resources"
)

func annotated(pairs ...string) *unstructured.Unstructured {
	live := &unstructured.Unstructured{}
	for i := 0; i < len(pairs); i += 2 {
		annotate(live, pairs[i], pairs[i+1])
	}
	return live
}

func TestDecideWanted(t *testing.T) {
	plain, job := entry{ref: ref{Kind: "ConfigMap"}, Digest: "new"}, entry{ref: ref{Group: "batch", Kind: "Job"}, Digest: "new"}
	old, deleting := annotated(digestKey, "old"), annotated(digestKey, "new")
	deleting.SetDeletionTimestamp(new(metav1.Now()))
	differs := []nodeEntry{{entry: entry{Digest: "old"}, active: true}}
	for name, test := range map[string]struct {
		wanted entry
		observed
		action action
		state  resources.ObjectState
	}{
		"missing":                    {plain, observed{}, apply, resources.ObjectApplied},
		"missing, in conflict":       {plain, observed{entries: differs}, apply, resources.ObjectApplied},
		"missing, with no inventory": {plain, observed{unsaved: true}, apply, resources.ObjectApplied},
		"missing, and edited since a tool deleted it": {
			plain, observed{entries: []nodeEntry{{entry: entry{Digest: "old", history: history{ManagedBy: helm}}}}}, apply, resources.ObjectApplied,
		},
		"current":                         {plain, observed{live: annotated(digestKey, "new"), entries: differs}, skip, resources.ObjectApplied},
		"being deleted":                   {plain, observed{live: deleting}, skip, resources.ObjectPending},
		"edited, in try mode":             {plain, observed{live: old, noPruneReason: "trial"}, apply, resources.ObjectApplied},
		"edited, in conflict":             {plain, observed{live: old, entries: differs}, skip, resources.ObjectDeferred},
		"edited, against an expired peer": {plain, observed{live: old, entries: []nodeEntry{{entry: entry{Digest: "old"}}}}, apply, resources.ObjectApplied},
		"edited, with no inventory":       {plain, observed{live: old, unsaved: true}, skip, resources.ObjectDeferred},
		"edited, and taken over":          {plain, observed{live: old, managedBy: helm}, skip, resources.ObjectTakenOver},
		"a Job, with no inventory":        {job, observed{unsaved: true}, skip, resources.ObjectPending},
		"a Job that ran":                  {job, observed{entries: []nodeEntry{{entry: entry{history: history{Ran: true}}}}}, skip, resources.ObjectFinished},
	} {
		action, result := decideWanted(test.wanted, test.observed)
		assert.Equal(t, test.action, action, name)
		assert.Equal(t, test.state, result.state, name)
	}
}

func TestDecideUnwanted(t *testing.T) {
	ours := annotated(digestKey, "old")
	for name, test := range map[string]struct {
		kind string
		observed
		action  action
		untrack bool
	}{
		"ours":                       {"ConfigMap", observed{live: ours}, prune, true},
		"gone":                       {"ConfigMap", observed{}, skip, true},
		"made anew by someone":       {"ConfigMap", observed{live: annotated()}, skip, true},
		"while pruning is off":       {"ConfigMap", observed{live: annotated(digestKey, "old", pruneKey, "true"), noPruneReason: "trial"}, skip, false},
		"wanted by a peer":           {"ConfigMap", observed{live: ours, entries: []nodeEntry{{active: true}}}, skip, false},
		"wanted in another spelling": {"ConfigMap", observed{live: ours, entries: []nodeEntry{{active: true, own: true}}}, skip, true},
		"with no inventory":          {"ConfigMap", observed{live: ours, unsaved: true}, skip, false},
		"protected":                  {"ConfigMap", observed{live: annotated(digestKey, "old", pruneKey, "false")}, skip, false},
		"taken over":                 {"ConfigMap", observed{live: annotated(digestKey, "old", pruneKey, "true"), managedBy: helm}, skip, false},
		"a volume":                   {"PersistentVolume", observed{live: ours}, skip, false},
		"a volume, annotated":        {"PersistentVolume", observed{live: annotated(digestKey, "old", pruneKey, "true")}, prune, true},
	} {
		action, result := decideUnwanted(entry{ref: ref{Kind: test.kind}, Removed: true}, test.observed)
		assert.Equal(t, test.action, action, name)
		assert.Equal(t, test.untrack, result.untrack, name)
	}
}

func wantedObject(manifest, apiVersion, kind, name string) resources.WantedObject {
	wanted := withDigests([]config.Object{{"apiVersion": apiVersion, "kind": kind, "metadata": config.Object{"name": name}, "from": manifest}}, "key")[0]
	wanted.Manifest = manifest
	return wanted
}

func TestNoEntryIsRemovedWhilePruningIsOff(t *testing.T) {
	before := entriesFor(nil, resources.ManifestSet{Objects: []resources.WantedObject{
		wantedObject("05-url", "v1", "Namespace", "twice"), wantedObject("05-url", "v1", "ConfigMap", "only"),
	}})
	second := wantedObject("99-inline", "v1", "Namespace", "twice")
	set := resources.ManifestSet{Manifests: []string{"99-inline"}, Objects: []resources.WantedObject{second}, NoPruneReason: "05-url is not at hand"}
	assert.Equal(t, before, entriesFor(before, set))

	set.NoPruneReason = ""
	removed := before[1]
	removed.Removed = true
	assert.Equal(t, []entry{entryOf(second), removed}, entriesFor(before, set))
}

func TestDigestsNeedTheKey(t *testing.T) {
	exported := config.Object{"kind": "Secret", "metadata": config.Object{"name": "a", "uid": "1", "resourceVersion": "2"}}
	clean := config.Object{"kind": "Secret", "metadata": config.Object{"name": "a"}}
	stamped := withDigests([]config.Object{exported, clean}, "key")
	assert.Equal(t, stamped[0], stamped[1])
	assert.NotEqual(t, stamped[1].Digest, withDigests([]config.Object{clean}, "other")[0].Digest)
}

func TestShouldYield(t *testing.T) {
	idle, asking := []inventory{{}, {}}, []inventory{{}, {wantsLease: true}}
	assert.False(t, shouldYield(false, idle))
	assert.True(t, shouldYield(false, asking))
	assert.False(t, shouldYield(true, asking), "two that ask would both stay out of the election")
}
