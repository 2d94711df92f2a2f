package kube

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func testNode(name, version string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: version}}
}

func TestASubscriberIsWokenOnlyByChangesToItsView(t *testing.T) {
	nodes, wakes := NewNodes(), 0
	changes := nodes.Subscribe(func(node Node) any { return node.Unschedulable })
	take := func() map[string]bool { return changes.Take(func() { wakes++ }) }
	a := testNode("a", "1")
	nodes.Set(a)
	nodes.Set(testNode("b", "2"))
	assert.Equal(t, map[string]bool{"a": true, "b": true}, take())

	a.Labels = map[string]string{"new": ""}
	nodes.Set(a)
	assert.Empty(t, take())
	assert.Zero(t, wakes)
	a.Spec.Unschedulable = true
	nodes.Set(a)
	assert.Equal(t, map[string]bool{"a": true}, take())
	assert.Equal(t, 1, wakes)

	assert.False(t, nodes.Complete())
	nodes.Replace(a)
	assert.True(t, nodes.Complete())
	assert.Equal(t, map[string]bool{"b": true}, take())
	nodes.Clear()
	assert.False(t, nodes.Complete())
	assert.Empty(t, nodes.All())
	assert.Equal(t, map[string]bool{"a": true}, take())
}

func TestPodsOfOneNameInTwoNamespacesAreKeptApart(t *testing.T) {
	pod := func(namespace string) *corev1.Pod {
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "flannel"}}
	}
	pods := NewCache((*corev1.Pod).GetNamespace)
	pods.Replace(pod("a"), pod("b"))
	assert.Equal(t, []string{"a", "b"}, pods.All())
	pods.Delete(pod("b"))
	assert.Equal(t, []string{"a"}, pods.All())
}

func TestSummarizeNode(t *testing.T) {
	assert.Equal(t, Node{
		Ready: true, Hostname: "a.example", OS: "Debian", PodCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.1.0/24")},
		Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("203.0.113.1")},
	}, SummarizeNode(&corev1.Node{
		Spec: corev1.NodeSpec{PodCIDRs: []string{"10.244.1.9/24", "oops"}},
		Status: corev1.NodeStatus{
			NodeInfo:   corev1.NodeSystemInfo{OSImage: "Debian"},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Now()}},
			Addresses: []corev1.NodeAddress{
				{Type: corev1.NodeExternalIP, Address: "203.0.113.1"}, {Type: corev1.NodeInternalIP, Address: "oops"},
				{Type: corev1.NodeInternalIP, Address: "192.0.2.1"}, {Type: corev1.NodeHostName, Address: "a.example"},
			},
		},
	}))
}
