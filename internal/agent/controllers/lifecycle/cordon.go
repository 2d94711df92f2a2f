package lifecycle

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/resources"
)

// nodePatch is a change to this node's Node. A nil annotation is removed.
type nodePatch struct {
	annotations   map[string]*string
	unschedulable *bool
}

// cordon returns the patch that precedes a drain. One annotation marks the cordon as Thole's,
// because a boot must not lift an operator's. Another lets the health checks tell a node that was
// reset from one that is down.
func cordon(own k8s.NodeStatusSpec, intent resources.Lifecycle) nodePatch {
	patch := nodePatch{annotations: map[string]*string{}}
	if !own.Unschedulable {
		patch.annotations[constants.AnnotationCordonedKey], patch.unschedulable = new("true"), new(true)
	}
	if intent.Action == resources.Reset && !intent.KeepConfig {
		patch.annotations[resources.AnnotationReset] = new("true")
	}
	return patch
}

// uncordon returns the patch that undoes cordon's.
func uncordon(own k8s.NodeStatusSpec) nodePatch {
	patch := nodePatch{annotations: map[string]*string{}}
	if own.Annotations[constants.AnnotationCordonedKey] != "" {
		patch.annotations[constants.AnnotationCordonedKey], patch.unschedulable = nil, new(false)
	}
	if own.Annotations[resources.AnnotationReset] != "" {
		patch.annotations[resources.AnnotationReset] = nil
	}
	return patch
}

func (p nodePatch) empty() bool { return len(p.annotations) == 0 }

func patchNode(ctx context.Context, client kubernetes.Interface, name string, patch nodePatch) error {
	if patch.empty() {
		return nil
	}
	merge := map[string]any{"metadata": map[string]any{"annotations": patch.annotations}}
	if patch.unschedulable != nil {
		merge["spec"] = map[string]bool{"unschedulable": *patch.unschedulable}
	}
	text, err := json.Marshal(merge)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if _, err := client.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, text, metav1.PatchOptions{FieldManager: kube.FieldManager}); err != nil {
		return fmt.Errorf("cordon or uncordon Node %s: %w", name, err)
	}
	return nil
}

// Uncordon lifts the cordon of a drain once the node is back.
func Uncordon() reconcile.Controller {
	return reconcile.Controller{
		Name:   "uncordon",
		Inputs: []resources.Ref{resources.Intent, resources.NodeStatuses, resources.KubeAccess},
		Reconcile: func(ctx context.Context, p *reconcile.Pass) error {
			own, access := resources.NodeStatuses.List(p), resources.KubeAccess.Get(p)
			if resources.Intent.Get(p) != nil || access == nil || len(own) == 0 {
				return nil
			}
			patch := uncordon(*own[0].Spec)
			if patch.empty() {
				return nil
			}
			client, err := kube.Client(*access)
			if err != nil {
				return err
			}
			return patchNode(ctx, client, own[0].ID, patch)
		},
	}
}
