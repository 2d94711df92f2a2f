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

	// podsNamed is the most pods that a drain's progress message names.
	podsNamed = 5
)

// Cluster is what an action needs of Kubernetes.
type Cluster interface {
	// Drain cordons this node and evicts its pods. It calls report with what it is waiting for.
	Drain(ctx context.Context, view resources.Reader, intent resources.Lifecycle, report func(string)) error
}

// Kubernetes is the Cluster that the node's config names.
type Kubernetes struct{}

// Drain implements Cluster.
func (Kubernetes) Drain(ctx context.Context, view resources.Reader, intent resources.Lifecycle, report func(string)) error {
	node := resources.Node(view)
	if node == nil || node.Kubelet.SkipRegistration {
		return nil
	}
	// After an agent restart, the Node's status and the credentials take a moment to appear.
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
	return evictAll(ctx, client, node.Name(), time.Now().Add(drainLimit), report)
}

// evictAll evicts the pods that should move, until they are gone or the deadline has passed. It
// calls report with what it is waiting for.
//
// kubectl's drain package (v0.37) cannot do this job. It drops the name of the PodDisruptionBudget
// that blocks a pod, gives up on a pod when the API server fails once, and reads DaemonSets, which
// a worker's credentials may not.
func evictAll(ctx context.Context, client kubernetes.Interface, nodeName string, deadline time.Time, report func(string)) error {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	var (
		left = remaining{}
		what = "the list of this node's pods"
	)
	update := func(now string) {
		if ctx.Err() == nil {
			what = now
			report(fmt.Sprintf("the drain, until %s at the latest: %s", deadline.UTC().Format(time.RFC3339), what))
		}
	}
	for update(what); ; {
		list, err := client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + nodeName})
		if err != nil {
			update(fmt.Sprintf("list this node's pods: %v", err))
		} else {
			movable := slices.DeleteFunc(list.Items, skipsEviction)
			if len(movable) == 0 {
				return nil
			}
			left = left.only(movable)
			for _, pod := range movable {
				left[podPath(pod)] = evict(ctx, client, pod)
				update(left.String())
			}
		}
		if reconcile.Pause(ctx, time.Second) != nil {
			return fmt.Errorf("the drain did not end in time: %s", what)
		}
	}
}

// evict makes one attempt to evict a pod, and returns why it was refused, or "".
func evict(ctx context.Context, client kubernetes.Interface, pod corev1.Pod) (refusal string) {
	if pod.DeletionTimestamp != nil {
		return ""
	}
	// EvictV1 is not used, because it would silently retry ten times on a Retry-After.
	err := client.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
		Body(&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod.Name, Namespace: pod.Namespace}}).MaxRetries(0).Do(ctx).Error()
	if err == nil || apierrors.IsNotFound(err) {
		return ""
	}
	// Only the error's cause names the PodDisruptionBudget, and a worker may not read those itself.
	if cause, ok := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); ok {
		return "is blocked by a PodDisruptionBudget (" + cause.Message + ")"
	}
	return "cannot be evicted (" + err.Error() + ")"
}

// remaining maps each pod that a drain waits for to the reason why its eviction was refused, or "".
type remaining map[string]string

func podPath(pod corev1.Pod) string { return pod.Namespace + "/" + pod.Name }

// only returns the entries of the given pods, dropping those that are gone.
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

// skipsEviction reports whether a drain leaves a pod alone, because it would not be recreated
// elsewhere or has ended.
func skipsEviction(pod corev1.Pod) bool {
	owner := metav1.GetControllerOf(&pod)
	return owner == nil || owner.Kind == "DaemonSet" || owner.Kind == "Node" || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}
