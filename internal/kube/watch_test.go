package kube

import (
	"context"
	"fmt"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// fakeSource answers each List with its next page, and each Watch with its next events. When it has
// no more, it fails with err.
type fakeSource struct {
	pages    []corev1.NodeList
	watches  [][]watch.Event
	err      error
	requests []string
}

func (s *fakeSource) List(_ context.Context, options metav1.ListOptions) (*corev1.NodeList, error) {
	s.requests = append(s.requests, fmt.Sprintf("list %s,%s version=%s limit=%d continue=%s",
		options.LabelSelector, options.FieldSelector, options.ResourceVersion, options.Limit, options.Continue))
	if len(s.pages) == 0 {
		return nil, s.err
	}
	page := &s.pages[0]
	s.pages = s.pages[1:]
	return page, nil
}

func (s *fakeSource) Watch(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
	s.requests = append(s.requests, fmt.Sprintf("watch %s,%s version=%s", options.LabelSelector, options.FieldSelector, options.ResourceVersion))
	if len(s.watches) == 0 {
		return nil, s.err
	}
	events := make(chan watch.Event, len(s.watches[0]))
	for _, event := range s.watches[0] {
		events <- event
	}
	close(events)
	s.watches = s.watches[1:]
	return watch.NewProxyWatcher(events), nil
}

func page(name, version, more string) corev1.NodeList {
	return corev1.NodeList{ListMeta: metav1.ListMeta{ResourceVersion: version, Continue: more}, Items: []corev1.Node{*testNode(name, version)}}
}

// eventfulSource has a list of two pages, a watch that ends, one that has expired, and a second list.
func eventfulSource() *fakeSource {
	return &fakeSource{
		pages: []corev1.NodeList{page("a", "1", "more"), page("b", "1", ""), page("b", "9", "")},
		watches: [][]watch.Event{
			{{Type: watch.Added, Object: testNode("c", "2")}, {Type: watch.Deleted, Object: testNode("a", "3")}, {Type: watch.Bookmark, Object: testNode("", "4")}},
			{{Type: watch.Error, Object: &apierrors.NewResourceExpired("too old").ErrStatus}},
			{{Type: watch.Modified, Object: testNode("b", "10")}},
		},
		err: apierrors.NewUnauthorized("no more"),
	}
}

func TestWatchPagesResumesAndListsAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, nodes := eventfulSource(), NewNodes()
		var seen []string
		err := Watch(t.Context(), source, metav1.ListOptions{LabelSelector: "label", FieldSelector: "field"}, nodes, func() {
			names := ""
			for _, node := range nodes.All() {
				names += node.Name + ";"
			}
			seen = append(seen, names)
		})
		assert.Equal(t, source.err, err)
		assert.Equal(t, []string{
			"list label,field version= limit=250 continue=", "list label,field version= limit=250 continue=more",
			"watch label,field version=1", "watch label,field version=4",
			"list label,field version= limit=250 continue=", "watch label,field version=9", "watch label,field version=10",
		}, source.requests)
		assert.Equal(t, []string{"a;b;", "b;c;", "b;"}, seen)
		assert.True(t, nodes.Complete(), "the cache outlasts the watch")
	})
}

func TestNotifyReportsEachListAndChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, calls := eventfulSource(), 0
		assert.Equal(t, source.err, Notify(t.Context(), source, metav1.ListOptions{}, func() { calls++ }, func() {}))
		assert.Equal(t, 2+3, calls)
	})
}

func TestWatchReturnsTheFailuresThatAReflectorWouldRetry(t *testing.T) {
	overloaded, broken := apierrors.NewTooManyRequests("overloaded", 1), apierrors.NewInternalError(syscall.EIO)
	listed := []corev1.NodeList{page("a", "1", "")}
	inStream := func(err *apierrors.StatusError) [][]watch.Event {
		return [][]watch.Event{{{Type: watch.Error, Object: &err.ErrStatus}, {Type: watch.Added, Object: testNode("unread", "2")}}}
	}
	for name, test := range map[string]struct {
		source  fakeSource
		want    error
		watched bool
	}{
		"list refused":         {fakeSource{err: syscall.ECONNREFUSED}, syscall.ECONNREFUSED, false},
		"watch refused":        {fakeSource{pages: listed, err: syscall.ECONNREFUSED}, syscall.ECONNREFUSED, false},
		"watch overloaded":     {fakeSource{pages: listed, err: overloaded}, overloaded, false},
		"overloaded in stream": {fakeSource{pages: listed, watches: inStream(overloaded), err: syscall.EINVAL}, overloaded, true},
		"broken in stream":     {fakeSource{pages: listed, watches: inStream(broken), err: syscall.EINVAL}, broken, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				watched := false
				assert.Equal(t, test.want, Watch(t.Context(), &test.source, metav1.ListOptions{}, NewNodes(), func() { watched = true }))
				assert.Equal(t, test.watched, watched)
			})
		})
	}
}
