package kube

import (
	"context"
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
)

// podsNamed is the most pods that a drain's progress message names.
const podsNamed = 5

// EvictAll evicts the pods that should move, until they are gone or the deadline has passed. It
// calls report with what it is waiting for.
//
// kubectl's drain package (v0.37) cannot do this job. It drops the name of the PodDisruptionBudget
// that blocks a pod, gives up on a pod when the API server fails once, and reads DaemonSets, which
// a worker's credentials may not.
func EvictAll(ctx context.Context, client kubernetes.Interface, nodeName string, deadline time.Time, report func(string)) error {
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
		select {
		case <-ctx.Done():
			return fmt.Errorf("the drain did not end in time: %s", what)
		case <-time.After(time.Second):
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
