//go:build linux

package bringup

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
)

const (
	appLabel     = "k8s-app"
	kubeProxyApp = "kube-proxy"
	coreDNSApp   = "kube-dns"
)

// sinceBoot reports whether a status dates from the node's latest boot. Older ones do not
// count, because after a power cut the API still says that everything is ready.
func sinceBoot(t metav1.Time, booted time.Time) bool {
	return !t.Time.Before(booted.Truncate(time.Second))
}

// registering returns the nodes whose kubelet makes a Node.
func registering(c *inventory.Cluster) []inventory.Node {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(n inventory.Node) bool {
		return n.ControlPlane && !c.Expect.ControlPlaneNodes || !n.ControlPlane && !c.Expect.WorkerNodes
	})
}

// nodeObject finds a node's Node, which a patch may have renamed.
func nodeObject(node inventory.Node, objects []corev1.Node) *corev1.Node {
	for i, object := range objects {
		hasAddress := slices.ContainsFunc(object.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Address == node.Address.String() })
		if object.Name == node.Name || hasAddress {
			return &objects[i]
		}
	}
	return nil
}

func nodesReady(c *inventory.Cluster, objects []corev1.Node) error {
	for _, node := range registering(c) {
		object := nodeObject(node, objects)
		if object == nil {
			return NotYet(node.Name + " has not registered")
		}
		conditions := object.Status.Conditions
		i := slices.IndexFunc(conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
		if i < 0 || !sinceBoot(conditions[i].LastHeartbeatTime, node.Booted) {
			return NotYet(node.Name + " has not reported since it started")
		}
		if c.Expect.PodNetwork && conditions[i].Status != corev1.ConditionTrue {
			return NotYet(node.Name + " is not Ready: " + conditions[i].Message)
		}
	}
	return nil
}

func systemPodsReady(c *inventory.Cluster, objects []corev1.Node, pods []corev1.Pod) error {
	pods = slices.DeleteFunc(slices.Clone(pods), func(p corev1.Pod) bool {
		return p.DeletionTimestamp != nil || p.Status.Phase == corev1.PodFailed || p.Status.Phase == corev1.PodSucceeded
	})
	booted := map[string]time.Time{}
	for _, node := range registering(c) {
		object := nodeObject(node, objects)
		if object == nil {
			return NotYet(node.Name + " has not registered")
		}
		booted[object.Name] = node.Booted
		proxied := slices.ContainsFunc(pods, func(p corev1.Pod) bool {
			return p.Labels[appLabel] == kubeProxyApp && p.Spec.NodeName == object.Name
		})
		if c.Expect.KubeProxy && !proxied {
			return NotYet(node.Name + " has no kube-proxy pod")
		}
	}
	if len(booted) == 0 {
		return nil // There is nowhere for a pod to run.
	}
	if c.Expect.CoreDNS && !slices.ContainsFunc(pods, func(p corev1.Pod) bool { return p.Labels[appLabel] == coreDNSApp }) {
		return NotYet("there is no CoreDNS pod")
	}
	// CoreDNS needs kube-proxy, so kube-proxy's problem is reported first.
	for _, app := range []struct {
		label    string
		expected bool
	}{{kubeProxyApp, c.Expect.KubeProxy}, {coreDNSApp, c.Expect.CoreDNS}} {
		for _, pod := range pods {
			if !app.expected || pod.Labels[appLabel] != app.label {
				continue
			}
			if problem := podProblem(pod, booted[pod.Spec.NodeName]); problem != "" {
				return NotYet("pod " + pod.Name + " " + problem)
			}
		}
	}
	return nil
}

// podProblem says why a pod is not ready, or returns "".
func podProblem(pod corev1.Pod, booted time.Time) string {
	ready := false
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return "is not scheduled: " + condition.Message
		}
		ready = ready || condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue
	}
	for _, container := range pod.Status.ContainerStatuses {
		switch state := container.State; {
		case state.Waiting != nil:
			return strings.TrimSuffix(fmt.Sprintf("is waiting: %s: %s", state.Waiting.Reason, state.Waiting.Message), ": ")
		case state.Terminated != nil:
			return fmt.Sprintf("exited with status %d", state.Terminated.ExitCode)
		case state.Running != nil && !sinceBoot(state.Running.StartedAt, booted):
			return "has not run since its node started"
		}
	}
	if !ready {
		return "is not ready"
	}
	return ""
}
