package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/resources"
)

const (
	drainLimit     = 5 * time.Minute
	requestTimeout = 15 * time.Second

	// podsNamed bounds the length of a drain's reason.
	podsNamed = 5
)

func drain(ctx context.Context, n *Node, intent resources.Lifecycle) error {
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
	if status := own.Get(view); status != nil {
		if err := patchNode(ctx, client, node.Name(), cordon(*status, intent)); err != nil {
			return err
		}
	}
	return evictAll(ctx, client, node.Name(), time.Now().Add(drainLimit), n.progress.set)
}

// evictAll evicts the pods that should move, until they are gone or the deadline
// has passed. It reports what it waits for whenever it learns more.
func evictAll(ctx context.Context, client kubernetes.Interface, nodeName string, deadline time.Time, report func(string)) error {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	var (
		left = remaining{}
		what = "the list of this node's pods"
	)
	tell := func(now string) {
		if ctx.Err() == nil {
			what = now
			report(fmt.Sprintf("the drain, until %s at the latest: %s", deadline.UTC().Format(time.RFC3339), what))
		}
	}
	for tell(what); ; {
		list, err := client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + nodeName})
		if err != nil {
			tell(fmt.Sprintf("list this node's pods: %v", err))
		} else {
			movable := slices.DeleteFunc(list.Items, stays)
			if len(movable) == 0 {
				return nil
			}
			left = left.only(movable)
			for _, pod := range movable {
				left[podPath(pod)] = evict(ctx, client, pod)
				tell(left.String())
			}
		}
		if reconcile.Pause(ctx, time.Second) != nil {
			return fmt.Errorf("the drain did not end in time: %s", what)
		}
	}
}

// evict asks once for a pod to go, and returns why it may not, or "".
func evict(ctx context.Context, client kubernetes.Interface, pod corev1.Pod) (refusal string) {
	if pod.DeletionTimestamp != nil {
		return ""
	}
	// EvictV1 would obey a Retry-After ten times over, and say nothing meanwhile.
	err := client.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
		Body(&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod.Name, Namespace: pod.Namespace}}).MaxRetries(0).Do(ctx).Error()
	if err == nil || apierrors.IsNotFound(err) {
		return ""
	}
	// Only the cause has the budget's name, and a worker may not read budgets itself.
	if cause, ok := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); ok {
		return "is blocked by a PodDisruptionBudget (" + cause.Message + ")"
	}
	return "cannot be evicted (" + err.Error() + ")"
}

// remaining has the pods that a drain waits for, each with the refusal of its eviction, if any.
type remaining map[string]string

func podPath(pod corev1.Pod) string { return pod.Namespace + "/" + pod.Name }

// only drops the pods that have gone.
func (r remaining) only(pods []corev1.Pod) remaining {
	kept := remaining{}
	for _, pod := range pods {
		if refusal, asked := r[podPath(pod)]; asked {
			kept[podPath(pod)] = refusal
		}
	}
	return kept
}

// String names the first few pods, those that are blocked first.
func (r remaining) String() string {
	var blocked, stopping []string
	for _, path := range slices.Sorted(maps.Keys(r)) {
		if r[path] != "" {
			blocked = append(blocked, "pod "+path+" "+r[path])
		} else {
			stopping = append(stopping, "pod "+path+" is stopping")
		}
	}
	all := slices.Concat(blocked, stopping)
	if more := len(all) - podsNamed; more > 0 {
		all = append(all[:podsNamed], fmt.Sprintf("and %d more", more))
	}
	return strings.Join(all, "; ")
}

// stays is true of a pod that would not come back elsewhere, or has ended.
func stays(pod corev1.Pod) bool {
	owner := metav1.GetControllerOf(&pod)
	return owner == nil || owner.Kind == "DaemonSet" || owner.Kind == "Node" || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}
