package health

import (
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// readersCluster is healthyCluster as a caller with the role os:reader sees it.
func readersCluster() *snapshot {
	s := healthyCluster()
	s.kube = kubeState{err: errDenied}
	for _, n := range s.nodes {
		n.configDenied = true
		n.ownStatus.value = []resources.Item[k8s.NodeStatusSpec]{{ID: n.Name, Spec: &k8s.NodeStatusSpec{NodeReady: true}}}
		for _, pod := range n.staticPods.value {
			pod.Spec.PodStatus = render.ToObject(corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}})
		}
	}
	return s
}

func TestTheReaderRoleRunsTheChecksThatItIsAllowed(t *testing.T) {
	for name, test := range map[string]struct {
		fault   func(*node)
		problem string
	}{
		"none":                 {fault: func(*node) {}},
		"a disabled scheduler": {fault: func(n *node) { n.staticPods.value = n.staticPods.value[:2] }},
		"a missing scheduler": {problem: "kube-scheduler has not started", fault: func(n *node) {
			n.staticPods.value = n.staticPods.value[:2]
			n.status.value.Status.UnmetConditions = []runtime.UnmetCondition{{Name: "staticPods", Reason: "not ready: kube-scheduler"}}
		}},
		"a crash":        {problem: "kube-apiserver is crashing", fault: func(n *node) { n.containers.value[0].Status = "CONTAINER_EXITED" }},
		"an unready pod": {problem: "pod kube-scheduler-n0 is not ready", fault: func(n *node) { n.staticPods.value[2].Spec.PodStatus = nil }},
		"not Ready":      {problem: "the Node is not ready", fault: func(n *node) { n.ownStatus.value[0].Spec.NodeReady = false }},
		"a cordon":       {problem: "Node n0 is cordoned", fault: func(n *node) { n.ownStatus.value[0].Spec.Unschedulable = true }},
	} {
		t.Run(name, func(t *testing.T) {
			s := readersCluster()
			test.fault(s.nodes[0])
			problems, report := headlines(s, UntilAll)
			if test.problem == "" {
				assert.Equal(t, Healthy, report.Status, problems)
			} else if assert.Len(t, problems, 1) {
				assert.Contains(t, problems[0], test.problem)
			}
			assert.Equal(t, "nodes-report kube-proxy coredns", states(report, Skipped))
			assert.Equal(t, "not checked: nodes-report, kube-proxy, coredns; these need a talosconfig with the role os:admin", report.UncheckedNote())
		})
	}
}
