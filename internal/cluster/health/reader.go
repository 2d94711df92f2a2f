package health

import (
	"cmp"

	"github.com/tholepin/thole/internal/kube"
)

// The checks in this file stand in for those that ask Kubernetes, for a caller who may
// not have a kubeconfig. They go by what each node reports of its own Node and pods.

const needsAdmin = "not checked: it needs the role os:admin"

// cannotCheck stands in for a check that only Kubernetes can answer.
func cannotCheck(_ *snapshot, v *verdict) {
	v.skip(needsAdmin)
	v.denied = true
}

func judgeReportedReady(s *snapshot, v *verdict) {
	for _, n := range s.nodes {
		if n.unregistered || !v.has(n, "its Node's status", n.ownStatus.err) {
			continue
		}
		if own := n.ownStatus.value; len(own) == 0 || !own[0].Spec.NodeReady {
			v.fail(n, talosctl(n, "logs kubelet"), "the Node is not ready, or has not registered").Details = n.failures()
		}
	}
}

func judgeReportedSchedulable(s *snapshot, v *verdict) {
	for _, n := range s.nodes {
		if n.unregistered || !v.has(n, "its Node's status", n.ownStatus.err) {
			continue
		}
		for _, own := range n.ownStatus.value {
			if own.Spec.Unschedulable {
				v.cordoned(n, own.ID, own.Spec.Annotations)
			}
		}
	}
}

func judgeReportedComponents(s *snapshot, v *verdict) {
	for _, n := range s.controlPlanes() {
		if !v.has(n, "static pods", n.staticPods.err) {
			continue
		}
		for _, name := range v.enabled(n) {
			if pod, _ := n.staticPod(name); !kube.PodReady(pod) {
				_, trouble := podTrouble(pod)
				v.fail(n, talosctl(n, "get staticpodstatus"), "pod %s is not ready: %s", pod.Name, cmp.Or(trouble, "it is starting, or fails its probe"))
			}
		}
	}
}
