package kube

import (
	"context"
	"fmt"
	"net/netip"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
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
	nodes.Listed(map[string]bool{"a": true})
	assert.True(t, nodes.Complete())
	assert.Equal(t, map[string]bool{"b": true}, take())
	nodes.Clear()
	assert.False(t, nodes.Complete())
	assert.Empty(t, nodes.All())
	assert.Equal(t, map[string]bool{"a": true}, take())
}

func TestSummarizeNode(t *testing.T) {
	assert.Equal(t, Node{
		Ready: true, Hostname: "a.example", OS: "Debian", PodCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.1.0/24")},
		Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("203.0.113.1")},
	}, summarizeNode(&corev1.Node{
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

// fakeSource answers each List with its next page, and each Watch with its next events.
type fakeSource struct {
	pages    []corev1.NodeList
	watches  [][]watch.Event
	requests []string
}

func (s *fakeSource) List(_ context.Context, options metav1.ListOptions) (*corev1.NodeList, error) {
	s.requests = append(s.requests, fmt.Sprintf("list %q", options.Continue))
	page := &s.pages[0]
	s.pages = s.pages[1:]
	return page, nil
}

func (s *fakeSource) Watch(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
	s.requests = append(s.requests, "watch "+options.ResourceVersion)
	if len(s.watches) == 0 {
		return nil, apierrors.NewUnauthorized("no more")
	}
	events := make(chan watch.Event, len(s.watches[0]))
	for _, event := range s.watches[0] {
		events <- event
	}
	close(events)
	s.watches = s.watches[1:]
	return watch.NewProxyWatcher(events), nil
}

func TestFollowPagesResumesAndListsAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		page := func(name, version, more string) corev1.NodeList {
			return corev1.NodeList{ListMeta: metav1.ListMeta{ResourceVersion: version, Continue: more}, Items: []corev1.Node{*testNode(name, version)}}
		}
		source := &fakeSource{
			pages: []corev1.NodeList{page("a", "1", "more"), page("b", "1", ""), page("b", "9", "")},
			watches: [][]watch.Event{
				{{Type: watch.Added, Object: testNode("c", "2")}, {Type: watch.Deleted, Object: testNode("a", "3")}, {Type: watch.Bookmark, Object: testNode("", "4")}},
				{{Type: watch.Error, Object: &apierrors.NewResourceExpired("too old").ErrStatus}},
				{},
			},
		}
		nodes := NewNodes()
		var seen []string
		err := Follow[*corev1.Node](t.Context(), source, metav1.ListOptions{}, nodes, func() {
			names := ""
			for _, node := range nodes.All() {
				names += node.Name + ";"
			}
			seen = append(seen, names)
		})
		assert.True(t, apierrors.IsUnauthorized(err), err)
		assert.Equal(t, []string{`list ""`, `list "more"`, "watch 1", "watch 4", `list ""`, "watch 9", "watch 9"}, source.requests)
		assert.Equal(t, []string{"a;b;", "b;c;", "b;"}, seen)
	})
}
