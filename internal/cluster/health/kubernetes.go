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

// The values of the label k8s-app on the pods of kube-proxy and CoreDNS.
const (
	proxyApp = "kube-proxy"
	dnsApp   = "kube-dns"
)

// withKubernetes returns a check that runs withAccess, or withoutAccess if the caller
// is denied a kubeconfig. It fails if the Kubernetes API is down.
func withKubernetes(withAccess, withoutAccess func(*snapshot, *evaluation)) func(*snapshot, *evaluation) {
	return func(s *snapshot, e *evaluation) {
		switch {
		case denied(s.kube.err):
			withoutAccess(s, e)
		case s.kube.err != nil:
			e.noAPI(s)
		default:
			withAccess(s, e)
		}
	}
}

func checkRegistered(s *snapshot, e *evaluation) {
	for _, n := range s.nodes {
		if n.object == nil && !n.unregistered {
			f := e.fail(n, talosctl(n, "logs kubelet"), "the kubelet has not registered: no Node has any of the addresses %v", n.Addresses)
			f.Details, f.log = n.failures(), logSource{target: n.target, service: "kubelet"}
		}
	}
	for _, object := range s.kube.nodes.Items {
		switch {
		case s.machineOf(object.Name) != nil:
		case object.Annotations[resources.AnnotationReset] != "":
			e.fail(nil, "kubectl delete node "+object.Name, "Node %s is left over from a machine that was reset", object.Name)
		default:
			e.fail(nil, "add it to the list of nodes, or if it is gone for good: kubectl delete node "+object.Name,
				"Node %s %v is none of the expected nodes", object.Name, addressesOf(&object))
		}
	}
}

func checkReady(s *snapshot, e *evaluation) {
	for _, n := range s.nodes {
		if n.object == nil {
			if !n.unregistered {
				e.fail(n, "", "has no Node") // Never shown: the nodes-report check explains it.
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
			e.fail(n, "install a CNI, or set cluster.network.cni.name to flannel; 'thole health --until api' does not wait for one",
				"the node has no pod network: no CNI is set up").Details = append(n.failures(), "the kubelet says: "+oneLine(ready.Message))
		default:
			e.fail(n, "kubectl describe node "+n.object.Name, "the Node is not ready: %s", ready.Message).Details = n.failures()
		}
	}
}

func checkSchedulable(s *snapshot, e *evaluation) {
	for _, object := range s.kube.nodes.Items {
		// Skip a Node left over from a reset: the nodes-report check already says to delete it.
		n := s.machineOf(object.Name)
		if object.Spec.Unschedulable && (n != nil || object.Annotations[resources.AnnotationReset] == "") {
			e.cordoned(n, object.Name, object.Annotations)
		}
	}
}

// cordoned records that a Node is cordoned. An earlier finding on the node can explain
// that only if the node is unreachable, or cordoned itself for a shutdown or reset.
func (e *evaluation) cordoned(n *node, name string, annotations map[string]string) {
	f := e.fail(n, "kubectl uncordon "+name, "Node %s is cordoned", name)
	if n != nil && isReachable(n) && annotations[constants.AnnotationCordonedKey]+annotations[resources.AnnotationReset] == "" {
		f.affectedBy = nil
	}
}

func checkProxy(s *snapshot, e *evaluation) {
	if set := s.kube.proxy; e.installed(s, proxyApp, "DaemonSet kube-proxy", set != nil) {
		// A DaemonSet desires no pods until its controller has seen it, so expect at least one
		// until then.
		e.replicas(s, proxyApp, "daemonset kube-proxy", max(set.Status.DesiredNumberScheduled, int32(1-min(set.Status.ObservedGeneration, 1))))
	}
}

func checkDNS(s *snapshot, e *evaluation) {
	if deployment := s.kube.dns; e.installed(s, dnsApp, "Deployment coredns", deployment != nil) {
		e.replicas(s, dnsApp, "deployment coredns", *cmp.Or(deployment.Spec.Replicas, new(int32(1))))
	}
}

// installed reports whether an add-on exists and should be checked. If not, it skips
// the check, or fails it if the add-on has yet to be created.
func (e *evaluation) installed(s *snapshot, app, object string, exists bool) bool {
	controlPlanes := slices.DeleteFunc(s.controlPlanes(), func(n *node) bool { return !isReachable(n) })
	all := func(test func(*node) bool) bool {
		return len(controlPlanes) > 0 && !slices.ContainsFunc(controlPlanes, func(n *node) bool { return !test(n) })
	}
	switch {
	case all(func(n *node) bool { return n.disabled[app] }):
		e.skip("disabled in the machine config")
	case exists:
		return true
	case all(func(n *node) bool { return n.pending[app] }):
		n := controlPlanes[0]
		e.fail(n, talosctl(n, "get manifeststatus"), "the %s has not been created yet", object).Details = n.failures()
	default:
		e.skip("there is no " + object)
	}
	return false
}

func (e *evaluation) replicas(s *snapshot, app, object string, desired int32) {
	pods := s.kube.app(app)
	unready := slices.DeleteFunc(slices.Clone(pods), kube.PodReady)
	if len(pods)-len(unready) >= int(desired) {
		return
	}
	for _, pod := range unready {
		e.unready(s, pod)
	}
	if len(unready) == 0 {
		e.fail(nil, "kubectl -n kube-system describe "+object, "%s has %d of its %d pods", object, len(pods), desired).affectedBy = s.nodes
	}
}

// unready records a pod that is not ready.
func (e *evaluation) unready(s *snapshot, pod *corev1.Pod) {
	n := s.machineOf(pod.Spec.NodeName)
	container, trouble := podTrouble(pod)
	f := e.fail(n, "kubectl -n "+pod.Namespace+" describe pod "+pod.Name, "pod %s is not ready: %s", pod.Name, cmp.Or(trouble, "it is starting, or fails its probe"))
	switch {
	case n == nil && pod.Spec.NodeName != "":
		// The pod's Node matches no expected machine. That is a finding about the whole
		// cluster, which nil stands for.
		f.affectedBy = append(slices.Clone(s.nodes), nil)
	case n == nil:
		f.affectedBy = s.nodes
	case container != "":
		f.log = logSource{target: n.target, pod: pod.Namespace + "/" + pod.Name, container: container}
	}
}

// app returns the pods with the given k8s-app label, except finished and terminating ones.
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

// podTrouble returns why a pod is not ready according to its status, and which
// container is at fault.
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
