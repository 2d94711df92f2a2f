package manifests

import (
	"context"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/resources"
)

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
					object = shallowCopy(wanted.Object)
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
