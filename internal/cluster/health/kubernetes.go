package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	corev1 "k8s.io/api/core/v1"

	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/resources"
)

// The add-ons, by their pods' label k8s-app.
const (
	proxyApp = "kube-proxy"
	dnsApp   = "kube-dns"
)

// withKubernetes makes a check of one for a caller who may use Kubernetes, and one for a caller who may not.
func withKubernetes(judge, withoutAccess func(*snapshot, *verdict)) func(*snapshot, *verdict) {
	return func(s *snapshot, v *verdict) {
		switch {
		case denied(s.kube.err):
			withoutAccess(s, v)
		case s.kube.err != nil:
			v.noAPI(s)
		default:
			judge(s, v)
		}
	}
}

func judgeReport(s *snapshot, v *verdict) {
	for _, n := range s.nodes {
		if n.object == nil && !n.unregistered {
			f := v.fail(n, talosctl(n, "logs kubelet"), "the kubelet has not registered: no Node has any of the addresses %v", n.Addresses)
			f.Details, f.log = n.failures(), logSource{target: n.target, service: "kubelet"}
		}
	}
	for _, object := range s.kube.nodes.Items {
		switch {
		case s.owner(object.Name) != nil:
		case object.Annotations[resources.AnnotationReset] != "":
			v.fail(nil, "kubectl delete node "+object.Name, "Node %s is left over from a machine that was reset", object.Name)
		default:
			v.fail(nil, "add it to the list of nodes, or if it is gone for good: kubectl delete node "+object.Name,
				"Node %s %v is none of the expected nodes", object.Name, addressesOf(&object))
		}
	}
}

func judgeReady(s *snapshot, v *verdict) {
	for _, n := range s.nodes {
		if n.object == nil {
			if !n.unregistered {
				v.fail(n, "", "has no Node") // Always held by the check that nodes report.
			}
			continue
		}
		ready := corev1.NodeCondition{Message: "it has reported no status"}
		for _, condition := range n.object.Status.Conditions {
			if condition.Type == corev1.NodeReady {
				ready = condition
			}
		}
		switch {
		case ready.Status == corev1.ConditionTrue:
		case strings.Contains(ready.Message, "NetworkPluginNotReady"):
			v.fail(n, "install a CNI, or set cluster.network.cni.name to flannel; 'thole health --until api' does not wait for one",
				"the node has no pod network: no CNI is set up").Details = append(n.failures(), "the kubelet says: "+oneLine(ready.Message))
		default:
			v.fail(n, "kubectl describe node "+n.object.Name, "the Node is not ready: %s", ready.Message).Details = n.failures()
		}
	}
}

func judgeSchedulable(s *snapshot, v *verdict) {
	for _, object := range s.kube.nodes.Items {
		// A Node that a reset has left over is to be deleted, and the check that nodes report says so.
		n := s.owner(object.Name)
		if object.Spec.Unschedulable && (n != nil || object.Annotations[resources.AnnotationReset] == "") {
			v.cordoned(n, object.Name, object.Annotations)
		}
	}
}

// cordoned records a cordon. One that the node set itself, to drain, follows from its shutdown or reset.
func (v *verdict) cordoned(n *node, name string, annotations map[string]string) {
	f := v.fail(n, "kubectl uncordon "+name, "Node %s is cordoned", name)
	if n != nil && answers(n) && annotations[constants.AnnotationCordonedKey]+annotations[resources.AnnotationReset] == "" {
		f.exposedTo = nil
	}
}

func judgeProxy(s *snapshot, v *verdict) {
	if set := s.kube.proxy; v.installed(s, proxyApp, "DaemonSet kube-proxy", set != nil) {
		// Until its controller has seen it, it desires none.
		v.replicas(s, proxyApp, "daemonset kube-proxy", max(set.Status.DesiredNumberScheduled, int32(1-min(set.Status.ObservedGeneration, 1))))
	}
}

func judgeDNS(s *snapshot, v *verdict) {
	if deployment := s.kube.dns; v.installed(s, dnsApp, "Deployment coredns", deployment != nil) {
		v.replicas(s, dnsApp, "deployment coredns", *cmp.Or(deployment.Spec.Replicas, new(int32(1))))
	}
}

// installed reports whether an add-on is there to be checked.
func (v *verdict) installed(s *snapshot, app, object string, exists bool) bool {
	controlPlanes := slices.DeleteFunc(s.controlPlanes(), func(n *node) bool { return !answers(n) })
	all := func(holds func(*node) bool) bool {
		return len(controlPlanes) > 0 && !slices.ContainsFunc(controlPlanes, func(n *node) bool { return !holds(n) })
	}
	switch {
	case all(func(n *node) bool { return n.disabled[app] }):
		v.skip("disabled in the machine config")
	case exists:
		return true
	case all(func(n *node) bool { return n.pending[app] }):
		n := controlPlanes[0]
		v.fail(n, talosctl(n, "get manifeststatus"), "the %s has not been created yet", object).Details = n.failures()
	default:
		v.skip("there is no " + object)
	}
	return false
}

func (v *verdict) replicas(s *snapshot, app, object string, desired int32) {
	pods := s.kube.app(app)
	unready := slices.DeleteFunc(slices.Clone(pods), kube.PodReady)
	if len(pods)-len(unready) >= int(desired) {
		return
	}
	for _, pod := range unready {
		v.unready(s, pod)
	}
	if len(unready) == 0 {
		v.fail(nil, "kubectl -n kube-system describe "+object, "%s has %d of its %d pods", object, len(pods), desired).exposedTo = s.nodes
	}
}

// unready records a pod that is not ready.
func (v *verdict) unready(s *snapshot, pod *corev1.Pod) {
	n := s.owner(pod.Spec.NodeName)
	container, trouble := podTrouble(pod)
	f := v.fail(n, "kubectl -n "+pod.Namespace+" describe pod "+pod.Name, "pod %s is not ready: %s", pod.Name, cmp.Or(trouble, "it is starting, or fails its probe"))
	switch {
	case n == nil && pod.Spec.NodeName != "":
		// Its Node is no expected machine's, which is a finding about the cluster as a whole.
		f.exposedTo = append(slices.Clone(s.nodes), nil)
	case n == nil:
		f.exposedTo = s.nodes
	case container != "":
		f.log = logSource{target: n.target, pod: pod.Namespace + "/" + pod.Name, container: container}
	}
}

// app returns the pods of an application, but for those that are over or on their way out.
func (k *kubeState) app(name string) []*corev1.Pod {
	var pods []*corev1.Pod
	for i := range k.pods.Items {
		pod := &k.pods.Items[i]
		if pod.Labels["k8s-app"] == name && pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodFailed && pod.Status.Phase != corev1.PodSucceeded {
			pods = append(pods, pod)
		}
	}
	return pods
}

// podTrouble says what a pod's status holds against it, and in which container.
func podTrouble(pod *corev1.Pod) (container, trouble string) {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if status.Ready {
			continue
		}
		if end := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated); end != nil {
			return status.Name, fmt.Sprintf("exit status %d (%s), restart count %d", end.ExitCode, strings.TrimSpace(end.Reason+" "+end.Message), status.RestartCount)
		}
		if waiting := status.State.Waiting; waiting != nil {
			return status.Name, strings.TrimSuffix(waiting.Reason+": "+waiting.Message, ": ")
		}
		container = status.Name
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return "", condition.Message
		}
	}
	return container, ""
}
