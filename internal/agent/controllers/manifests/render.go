// Package manifests keeps the cluster's built-in objects, and the config's own,
// in step with the config.
//
// Each object carries a digest of the text that it was made from, and is written
// only when that text changes, so a restart undoes nobody's edit. Each control
// plane lists what it wants in an inventory of its own, in the cluster. It updates
// an object only while no other wants a different text, and prunes only what it
// saw leave its own config and no other wants. One shared inventory would let the
// loss of a control plane delete all that only its config had.
//
// What the API server says of an object can quote its values, and goes only into
// a resource that takes an administrator to read.
package manifests

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// Render works out which objects the config wants. No manifest waits for the
// download of another.
func Render(disk *store.Store, timing Timing) reconcile.Controller {
	own := &sources{cache: disk.Path("manifests")}
	failures := &diagnostics{after: timing.Standing}
	return reconcile.Controller{
		Name:    "manifests",
		Inputs:  resources.NodeAnd(resources.ConfigInTryMode),
		Outputs: []resources.Ref{resources.BootstrapManifestsConfig, resources.ExtraManifestsConfig, resources.WantedManifests, resources.Diagnostics},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			// Try mode may begin or end between any two reads.
			tryMode := resources.ConfigInTryMode.Get(p) != nil
			node := resources.ControlPlane(p)
			tryMode = tryMode || resources.ConfigInTryMode.Get(p) != nil
			if node == nil {
				return own.forget()
			}
			bootstrap, findings := node.BootstrapConfig()
			if err := findings.Err(); err != nil {
				return err
			}
			resources.BootstrapManifestsConfig.Put(p, bootstrap.BootstrapManifestsConfigSpec)
			resources.ExtraManifestsConfig.Put(p, node.ExtraManifestsConfig())

			key := cmp.Or(node.Cluster.Secret, node.Cluster.Token)
			var all []manifest
			for _, builtin := range render.BootstrapManifests(bootstrap, node.Secrets()) {
				all = append(all, manifest{id: builtin.ID, builtin: true, objects: stamp(builtin.Objects, key)})
			}
			all = append(all, own.load(p, node.Model, key)...)
			set := gather(node.Name(), all)
			if tryMode {
				set.NoPruneReason = "the config is in try mode"
			} else {
				p.Unfinished(own.tidy(node.Model))
			}
			resources.WantedManifests.Put(p, set)

			var problems []problem
			for _, m := range all {
				p.Unfinished(m.err)
				if m.err != nil && !reconcile.IsWaiting(m.err) {
					problems = append(problems, problem{id: m.id, text: m.err.Error()})
				}
			}
			failures.publish(p, "manifest-sources", problems)
			return nil
		},
	}
}

// manifest has its objects, or the reason why they are not at hand.
type manifest struct {
	id      string
	builtin bool
	objects []resources.WantedObject
	err     error
}

// gather puts the manifests in order. Of two texts for one object the first
// counts, as it does in Talos.
func gather(node string, all []manifest) resources.ManifestSet {
	all = slices.SortedStableFunc(slices.Values(all), func(a, b manifest) int { return strings.Compare(a.id, b.id) })
	set, positions := resources.ManifestSet{Node: node}, map[ref]int{}
	for _, m := range all {
		if m.err != nil {
			set.NoPruneReason = cmp.Or(set.NoPruneReason, "manifest "+m.id+" is not at hand")
			continue
		}
		// URLs may differ only in what an ID leaves out.
		id := m.id
		for n := 2; slices.Contains(set.Manifests, id); n++ {
			id = fmt.Sprintf("%s#%d", m.id, n)
		}
		set.Manifests = append(set.Manifests, id)

		for _, object := range m.objects {
			place := refOf(object).placed(true)
			if i, repeated := positions[place]; repeated {
				set.Objects[i].IgnoredIn = append(set.Objects[i].IgnoredIn, id)
				continue
			}
			positions[place] = len(set.Objects)
			object.Manifest, object.Builtin = id, m.builtin
			set.Objects = append(set.Objects, object)
		}
	}
	return set
}

// irreplaceable are the kinds to which the cluster adds fields that cannot change
// or must not be lost, such as a Job's selector or a claim's volume. The text of
// such an object can never replace the live one.
var irreplaceable = []schema.GroupKind{jobKind, {Kind: "Pod"}, {Kind: "PersistentVolumeClaim"}, {Kind: "PersistentVolume"}}

// ClientSync is how "talosctl upgrade-k8s" writes the manifests that it reads from
// a node. It goes by the version of Talos that the node reports.
type ClientSync int

const (
	// ClientReplaces is the way up to Talos 1.12: each object is replaced whole.
	ClientReplaces ClientSync = iota
	// ClientApplies is the later way: server-side apply, and deletion of what is no longer shown.
	ClientApplies
)

// Publish shows the manifests in Talos's form. "talosctl upgrade-k8s" writes all
// that it finds there to the cluster as it stands, so each object has its digest
// and its namespace, and those that must be left alone are left out.
func Publish(client ClientSync) reconcile.Controller {
	return reconcile.Controller{
		Name:    "manifests-publish",
		Inputs:  []resources.Ref{resources.WantedManifests, resources.ManifestObjects},
		Outputs: []resources.Ref{resources.Manifests},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			set := resources.WantedManifests.Get(p)
			if set == nil {
				return nil
			}
			items := map[string][]k8s.SingleManifest{}
			for _, wanted := range set.Objects {
				object := &unstructured.Unstructured{Object: wanted.Object}
				switch status := resources.ManifestObjects.ID(refOf(wanted).String()).Get(p); {
				case client == ClientReplaces && slices.Contains(irreplaceable, refOf(wanted).groupKind()):
					continue
				case status == nil:
				case status.State == resources.ObjectTakenOver, status.State == resources.ObjectFinished:
					continue
				case status.Namespace != "":
					object = editable(wanted.Object)
					object.SetNamespace(status.Namespace)
				}
				items[wanted.Manifest] = append(items[wanted.Manifest], k8s.SingleManifest{Object: object.Object})
			}
			for _, id := range set.Manifests {
				resources.Manifests.ID(id).Put(p, k8s.ManifestSpec{Items: items[id]})
			}
			return nil
		},
	}
}
