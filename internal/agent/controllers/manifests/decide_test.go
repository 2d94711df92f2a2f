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
	differs := []claim{{entry: entry{Digest: "old"}, inForce: true}}
	for name, test := range map[string]struct {
		wanted entry
		situation
		action action
		state  resources.ObjectState
	}{
		"missing":                    {plain, situation{}, apply, resources.ObjectApplied},
		"missing, in dispute":        {plain, situation{claims: differs}, create, resources.ObjectApplied},
		"missing, with no inventory": {plain, situation{unrecorded: true}, create, resources.ObjectApplied},
		"missing, and edited since a tool deleted it": {
			plain, situation{claims: []claim{{entry: entry{Digest: "old", memory: memory{TakenBy: helm}}}}}, apply, resources.ObjectApplied,
		},
		"current":                   {plain, situation{live: annotated(digestKey, "new"), claims: differs}, leave, resources.ObjectApplied},
		"being deleted":             {plain, situation{live: deleting}, leave, resources.ObjectPending},
		"edited, in try mode":       {plain, situation{live: old, hold: "trial"}, apply, resources.ObjectApplied},
		"edited, in dispute":        {plain, situation{live: old, claims: differs}, leave, resources.ObjectDeferred},
		"edited, against the dead":  {plain, situation{live: old, claims: []claim{{entry: entry{Digest: "old"}}}}, apply, resources.ObjectApplied},
		"edited, with no inventory": {plain, situation{live: old, unrecorded: true}, leave, resources.ObjectDeferred},
		"edited, and taken over":    {plain, situation{live: old, takenBy: helm}, leave, resources.ObjectTakenOver},
		"a Job, with no inventory":  {job, situation{unrecorded: true}, leave, resources.ObjectPending},
		"a Job that ran":            {job, situation{claims: []claim{{entry: entry{memory: memory{Ran: true}}}}}, leave, resources.ObjectFinished},
	} {
		action, result := decideWanted(test.wanted, test.situation)
		assert.Equal(t, test.action, action, name)
		assert.Equal(t, test.state, result.state, name)
	}
}

func TestDecideUnwanted(t *testing.T) {
	ours := annotated(digestKey, "old")
	for name, test := range map[string]struct {
		kind string
		situation
		action action
		forget bool
	}{
		"ours":                       {"ConfigMap", situation{live: ours}, prune, true},
		"gone":                       {"ConfigMap", situation{}, leave, true},
		"made anew by someone":       {"ConfigMap", situation{live: annotated()}, leave, true},
		"on hold":                    {"ConfigMap", situation{live: annotated(digestKey, "old", pruneKey, "true"), hold: "trial"}, leave, false},
		"wanted by a peer":           {"ConfigMap", situation{live: ours, claims: []claim{{inForce: true}}}, leave, false},
		"wanted in another spelling": {"ConfigMap", situation{live: ours, claims: []claim{{inForce: true, own: true}}}, leave, true},
		"with no inventory":          {"ConfigMap", situation{live: ours, unrecorded: true}, leave, false},
		"protected":                  {"ConfigMap", situation{live: annotated(digestKey, "old", pruneKey, "false")}, leave, false},
		"taken over":                 {"ConfigMap", situation{live: annotated(digestKey, "old", pruneKey, "true"), takenBy: helm}, leave, false},
		"a volume":                   {"PersistentVolume", situation{live: ours}, leave, false},
		"a volume, annotated":        {"PersistentVolume", situation{live: annotated(digestKey, "old", pruneKey, "true")}, prune, true},
	} {
		action, result := decideUnwanted(entry{ref: ref{Kind: test.kind}, Retired: true}, test.situation)
		assert.Equal(t, test.action, action, name)
		assert.Equal(t, test.forget, result.forget, name)
	}
}

func wantedObject(manifest, apiVersion, kind, name string) resources.WantedObject {
	wanted := stamp([]config.Object{{"apiVersion": apiVersion, "kind": kind, "metadata": config.Object{"name": name}, "from": manifest}}, "key")[0]
	wanted.Manifest = manifest
	return wanted
}

func TestAHoldGivesUpNoClaim(t *testing.T) {
	before := follow(nil, resources.ManifestSet{Objects: []resources.WantedObject{
		wantedObject("05-url", "v1", "Namespace", "twice"), wantedObject("05-url", "v1", "ConfigMap", "only"),
	}})
	second := wantedObject("99-inline", "v1", "Namespace", "twice")
	set := resources.ManifestSet{Manifests: []string{"99-inline"}, Objects: []resources.WantedObject{second}, NoPruneReason: "05-url is not at hand"}
	assert.Equal(t, before, follow(before, set))

	set.NoPruneReason = ""
	retired := before[1]
	retired.Retired = true
	assert.Equal(t, []entry{entryOf(second), retired}, follow(before, set))
}

func TestOrderOfSteps(t *testing.T) {
	builtin := wantedObject("10", "v1", "Secret", "builtin")
	builtin.Builtin = true
	set := resources.ManifestSet{Objects: []resources.WantedObject{
		wantedObject("05", "example.org/v1", "Namespace", "cni"), builtin, wantedObject("99", "v1", "ConfigMap", "extra"),
		wantedObject("99", "apiextensions.k8s.io/v1", "CustomResourceDefinition", "crd"), wantedObject("99", "v1", "Namespace", "namespace"),
	}}
	var names []string
	for _, next := range steps(set, follow([]entry{{ref: ref{Name: "older"}}, {ref: ref{Name: "newer"}}}, set)) {
		names = append(names, next.Name)
	}
	assert.Equal(t, []string{"builtin", "namespace", "crd", "cni", "extra", "newer", "older"}, names)
}

func TestDigestsNeedTheKey(t *testing.T) {
	exported := config.Object{"kind": "Secret", "metadata": config.Object{"name": "a", "uid": "1", "resourceVersion": "2"}}
	clean := config.Object{"kind": "Secret", "metadata": config.Object{"name": "a"}}
	stamped := stamp([]config.Object{exported, clean}, "key")
	assert.Equal(t, stamped[0], stamped[1])
	assert.NotEqual(t, stamped[1].Digest, stamp([]config.Object{clean}, "other")[0].Digest)
}
