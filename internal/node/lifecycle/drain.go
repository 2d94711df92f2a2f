package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/reconcile"
	"github.com/tholepin/thole/internal/resources"
)

const (
	drainLimit     = 5 * time.Minute
	requestTimeout = 15 * time.Second

	// The annotation tells Thole's cordon from a person's, which a boot must not lift.
	cordonPatch   = `{"metadata":{"annotations":{"` + constants.AnnotationCordonedKey + `":"true"}},"spec":{"unschedulable":true}}`
	uncordonPatch = `{"metadata":{"annotations":{"` + constants.AnnotationCordonedKey + `":null}},"spec":{"unschedulable":null}}`
)

func drain(ctx context.Context, n *Node, _ resources.Lifecycle) error {
	view := resources.View{Source: n.state}
	node := resources.Node(view)
	if node == nil || node.Kubelet.SkipRegistration {
		return nil
	}
	// After a restart of the agent, it takes a moment to know its Node.
	own := resources.NodeStatuses.ID(node.Name())
	for deadline := time.Now().Add(requestTimeout); own.Get(view) == nil || resources.KubeAccess.Get(view) == nil; {
		if time.Now().After(deadline) || reconcile.Pause(ctx, 100*time.Millisecond) != nil {
			return errors.New("the Kubernetes API does not know this node, or cannot be reached")
		}
	}
	client, err := kube.Client(*resources.KubeAccess.Get(view))
	if err != nil {
		return err
	}
	if status := own.Get(view); status != nil && !status.Unschedulable {
		if err := patchNode(ctx, client, node.Name(), cordonPatch); err != nil {
			return err
		}
	}

	ctx, cancel := context.WithTimeout(ctx, drainLimit)
	defer cancel()
	for {
		left, err := evict(ctx, client, node.Name())
		if left == 0 && err == nil {
			return nil
		}
		if reconcile.Pause(ctx, time.Second) != nil {
			return errors.Join(fmt.Errorf("%d pods are left after %s", left, drainLimit), err)
		}
	}
}

// evict asks once for each pod that should move, and returns how many are left.
func evict(ctx context.Context, client kubernetes.Interface, nodeName string) (int, error) {
	pods, err := client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + nodeName})
	if err != nil {
		return 0, err
	}
	movable := slices.DeleteFunc(pods.Items, stays)
	for _, pod := range movable {
		if pod.DeletionTimestamp == nil {
			refusal := client.CoreV1().Pods(pod.Namespace).EvictV1(ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod.Name, Namespace: pod.Namespace}})
			if refusal != nil && !apierrors.IsNotFound(refusal) {
				err = fmt.Errorf("evict pod %s/%s: %w", pod.Namespace, pod.Name, refusal)
			}
		}
	}
	return len(movable), err
}

// stays is true of a pod that would not come back elsewhere, or has ended.
func stays(pod corev1.Pod) bool {
	owner := metav1.GetControllerOf(&pod)
	return owner == nil || owner.Kind == "DaemonSet" || owner.Kind == "Node" || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func patchNode(ctx context.Context, client kubernetes.Interface, name, patch string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if _, err := client.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{FieldManager: kube.FieldManager}); err != nil {
		return fmt.Errorf("change whether Node %s takes pods: %w", name, err)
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
			if resources.Intent.Get(p) != nil || access == nil || len(own) == 0 || own[0].Spec.Annotations[constants.AnnotationCordonedKey] == "" {
				return nil
			}
			client, err := kube.Client(*access)
			if err != nil {
				return err
			}
			return patchNode(ctx, client, own[0].ID, uncordonPatch)
		},
	}
}
