//go:build linux

package bringup

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
)

var (
	boot = time.Date(2030, 1, 1, 12, 0, 0, 5e8, time.UTC)
	// The API keeps whole seconds.
	fresh = metav1.NewTime(boot.Truncate(time.Second))
	stale = metav1.NewTime(boot.Add(-time.Minute))
)

func booted() *inventory.Cluster {
	c := layout(1, 0)
	c.Nodes[0].Booted = boot
	return c
}

func renamedNode(status corev1.ConditionStatus, heartbeat metav1.Time) []corev1.Node {
	return []corev1.Node{{ObjectMeta: metav1.ObjectMeta{Name: "renamed"}, Status: corev1.NodeStatus{
		Addresses:  []corev1.NodeAddress{{Address: "10.5.0.2"}},
		Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status, LastHeartbeatTime: heartbeat, Message: "no CNI"}},
	}}}
}

func readyPod(app string, started metav1.Time) corev1.Pod {
	return corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: app + "-x", Labels: map[string]string{appLabel: app}},
		Spec:       corev1.PodSpec{NodeName: "renamed"},
		Status: corev1.PodStatus{
			Conditions:        []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
			ContainerStatuses: []corev1.ContainerStatus{{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: started}}}},
		},
	}
}

func TestNodesReady(t *testing.T) {
	c := booted()
	assert.NoError(t, nodesReady(c, renamedNode(corev1.ConditionTrue, fresh)))
	assert.Equal(t, NotYet("c-controlplane-1 has not registered"), nodesReady(c, nil))
	assert.ErrorContains(t, nodesReady(c, renamedNode(corev1.ConditionTrue, stale)), "has not reported since")
	assert.ErrorContains(t, nodesReady(c, renamedNode(corev1.ConditionFalse, fresh)), "is not Ready: no CNI")

	c.Expect.PodNetwork = false
	assert.NoError(t, nodesReady(c, renamedNode(corev1.ConditionFalse, fresh)))
	c.Expect.ControlPlaneNodes = false
	assert.NoError(t, nodesReady(c, nil))
}

func TestAddonsReady(t *testing.T) {
	c := booted()
	check := func(pods ...corev1.Pod) error {
		return systemPodsReady(c, renamedNode(corev1.ConditionTrue, fresh), pods)
	}
	proxy, dns := readyPod(kubeProxyApp, fresh), readyPod(coreDNSApp, fresh)
	pulling := readyPod(kubeProxyApp, fresh)
	pulling.Status.ContainerStatuses[0].State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull"}}
	evicted := readyPod(coreDNSApp, stale)
	evicted.Status.Phase = corev1.PodFailed

	assert.NoError(t, check(proxy, dns, evicted))
	assert.ErrorContains(t, check(dns), "has no kube-proxy pod")
	assert.ErrorContains(t, check(proxy), "no CoreDNS pod")
	assert.ErrorContains(t, check(proxy, readyPod(coreDNSApp, stale)), "has not run since")
	assert.EqualError(t, check(readyPod(coreDNSApp, stale), pulling), "pod kube-proxy-x is waiting: ErrImagePull")

	c.Expect.KubeProxy = false
	assert.NoError(t, check(dns, pulling))
}
