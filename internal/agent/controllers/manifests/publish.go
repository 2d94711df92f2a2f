package manifests

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/resources"
)

// refreshLimit bounds Refresh, because a check hangs for as long as a webhook does.
const refreshLimit = 10 * time.Second

// irreplaceable are the kinds to which the cluster adds fields that cannot change
// or must not be lost, such as a Job's selector or a claim's volume. The text of
// such an object can never replace the live one.
var irreplaceable = []schema.GroupKind{jobKind, {Kind: "Pod"}, {Kind: "PersistentVolumeClaim"}, {Kind: "PersistentVolume"}}

// publishManifests shows the manifests in Talos's form. "talosctl upgrade-k8s" writes all
// that it finds there to the cluster as it stands, so each object is as Thole would write
// it, and those that must be left alone are left out.
func publishManifests(p *reconcile.Pass, set resources.ManifestSet, outcomes map[ref]outcome) {
	items := map[string][]k8s.SingleManifest{}
	for _, wanted := range set.Objects {
		result, checked := outcomes[refOf(wanted)]
		if result.state == resources.ObjectTakenOver || slices.Contains(irreplaceable, refOf(wanted).groupKind()) {
			continue
		}
		object := shallowCopy(wanted.Object)
		if result.namespace != "" || checked && result.err == nil {
			object.SetNamespace(result.namespace)
		}
		if result.adopted {
			annotate(object, adoptedKey, "true")
		}
		items[wanted.Manifest] = append(items[wanted.Manifest], k8s.SingleManifest{Object: object.Object})
	}
	for _, id := range set.Manifests {
		resources.Manifests.ID(id).Put(p, k8s.ManifestSpec{Items: items[id]})
	}
}

// Refresh makes it safe for a client to read the Manifest resources and write what it finds. Objects
// are not watched, so it has them all checked for a takeover first.
func (a *Applier) Refresh(ctx context.Context, r resources.Reader) error {
	if server := resources.APIServerStatus.Get(r); resources.ControlPlane(r) == nil || server != nil && !server.HasServed {
		return nil
	}
	checking, cancel := context.WithTimeout(ctx, refreshLimit)
	defer cancel()
	request := a.refreshes.Add(1)
	a.requestSync()
	for a.refreshed.Load() < request {
		if reconcile.Pause(checking, 10*time.Millisecond) != nil {
			break
		}
	}
	// Without an API server the manifests are still shown, for troubleshooting: upgrade-k8s waits
	// for this node's API server before it reads them.
	if access := resources.ReadyKubeAccess(r); access != nil {
		return emptyClientInventory(ctx, *access)
	}
	return nil
}

// emptyClientInventory keeps "talosctl upgrade-k8s" from pruning. If the nodes report Talos 1.13 or
// later, it lists what it has applied in a ConfigMap. Its next run reads the manifests, then that
// list, and deletes whatever is listed and no longer shown, such as objects that are Kept or TakenOver.
// The ConfigMap is not deleted, because a client that is running would fail to update it.
func emptyClientInventory(ctx context.Context, access resources.Access) error {
	const namespace, name = constants.KubernetesInventoryNamespace, constants.KubernetesBootstrapManifestsInventoryName
	client, err := newCluster(access)
	if err != nil {
		return err
	}
	_, err = client.typed.CoreV1().ConfigMaps(namespace).Patch(ctx, name, types.MergePatchType, []byte(`{"data": null}`), metav1.PatchOptions{FieldManager: kube.FieldManager})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("empty ConfigMap %s/%s, from which talosctl would prune: %w", namespace, name, err)
	}
	return nil
}
