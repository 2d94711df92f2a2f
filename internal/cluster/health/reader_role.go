package health

import (
	"cmp"

	"github.com/tholepin/thole/internal/kube"
)

// The checks in this file replace those that query Kubernetes, for a caller who is
// denied a kubeconfig. They use what each node reports about its own Node and pods.

const needsAdmin = "not checked: it needs the role os:admin"

// cannotCheck skips a check that only Kubernetes can answer.
func cannotCheck(_ *snapshot, e *evaluation) {
	e.skip(needsAdmin)
	e.denied = true
}

func checkReportedReady(s *snapshot, e *evaluation) {
	for _, n := range s.nodes {
		if n.unregistered || !e.wasRead(n, "its Node's status", n.ownStatus.err) {
			continue
		}
		if own := n.ownStatus.value; len(own) == 0 || !own[0].Spec.NodeReady {
			e.fail(n, talosctl(n, "logs kubelet"), "the Node is not ready, or has not registered").Details = n.failures()
		}
	}
}

func checkReportedSchedulable(s *snapshot, e *evaluation) {
	for _, n := range s.nodes {
		if n.unregistered || !e.wasRead(n, "its Node's status", n.ownStatus.err) {
			continue
		}
		for _, own := range n.ownStatus.value {
			if own.Spec.Unschedulable {
				e.cordoned(n, own.ID, own.Spec.Annotations)
			}
		}
	}
}

func checkReportedComponents(s *snapshot, e *evaluation) {
	for _, n := range s.controlPlanes() {
		if !e.wasRead(n, "static pods", n.staticPods.err) {
			continue
		}
		for _, name := range e.enabledComponents(n) {
			if pod, _ := n.staticPod(name); !kube.PodReady(pod) {
				_, trouble := podTrouble(pod)
				e.fail(n, talosctl(n, "get staticpodstatus"), "pod %s is not ready: %s", pod.Name, cmp.Or(trouble, "it is starting, or fails its probe"))
			}
		}
	}
}
