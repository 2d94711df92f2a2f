package kube

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// pageSize bounds how many whole objects are in memory at once.
const pageSize = 250

// List is a list of Kubernetes objects.
type List interface {
	runtime.Object
	metav1.ListInterface
}

// Source is a client whose lists are of type L.
type Source[L List] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// Watch keeps a cache up to date until the context ends or a request fails. The caller shows the
// error, and retries. Watch calls watching whenever the cache is complete and a watch has begun.
func Watch[T metav1.Object, V any, L List](ctx context.Context, source Source[L], filter metav1.ListOptions, into *Cache[T, V], watching func()) error {
	return runReflector(ctx, source, filter, cacheStore[T, V]{into}, watching)
}

// Notify is Watch for a caller that reads the objects afresh when it acts: it keeps nothing, and
// calls changed after each list, and whenever an object is added, changed or deleted.
func Notify[L List](ctx context.Context, source Source[L], filter metav1.ListOptions, changed, watching func()) error {
	return runReflector(ctx, source, filter, notifyStore(changed), watching)
}

// runReflector runs a Reflector, the part of client-go's informers that lists and watches. A whole
// informer would start with an empty cache for each new credential, and its backoff is fixed. A
// Reflector retries most failures without reporting them, so this one is stopped at the first.
func runReflector[L List](ctx context.Context, source Source[L], filter metav1.ListOptions, into store, watching func()) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	requests := &listWatch[L]{source: source, filter: filter, store: into, watching: watching, stop: stop}
	// This is the pause before a new list, as after an API server's restart. The default grows to a minute.
	backoff := &wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 4}
	cache.NewReflectorWithOptions(requests, nil, into, cache.ReflectorOptions{Backoff: backoff}).RunWithContext(ctx)
	return context.Cause(ctx)
}

// listWatch makes a Reflector's requests.
type listWatch[L List] struct {
	// ListerWatcher only supplies the deprecated methods, which a Reflector requires and never calls.
	cache.ListerWatcher

	source   Source[L]
	filter   metav1.ListOptions
	store    store
	watching func()
	stop     context.CancelCauseFunc
}

// IsWatchListSemanticsUnSupported makes the Reflector list by pages, which works on every version.
// Kubernetes 1.33 does not stream lists.
func (*listWatch[L]) IsWatchListSemanticsUnSupported() bool { return true }

// ListWithContext returns one page, already trimmed, because the Reflector keeps all pages until
// the last. An informer trims only after that, which takes 40 MiB more for 5,000 Nodes.
func (lw *listWatch[L]) ListWithContext(ctx context.Context, requested metav1.ListOptions) (runtime.Object, error) {
	lw.store.expire()
	// The Reflector's resource version is left out. It would allow a stale answer, in a single page.
	options := lw.filter
	options.Limit, options.Continue = pageSize, requested.Continue
	page, err := lw.source.List(ctx, options)
	if err != nil {
		lw.stopUnlessExpired(err)
		return nil, err
	}
	trimmed := &internalversion.List{ListMeta: metav1.ListMeta{ResourceVersion: page.GetResourceVersion(), Continue: page.GetContinue()}}
	return trimmed, meta.EachListItem(page, func(object runtime.Object) error {
		trimmed.Items = append(trimmed.Items, lw.store.trim(object))
		return nil
	})
}

// WatchWithContext starts a watch.
func (lw *listWatch[L]) WatchWithContext(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.LabelSelector, options.FieldSelector = lw.filter.LabelSelector, lw.filter.FieldSelector
	events, err := lw.source.Watch(ctx, options)
	if err != nil {
		lw.stopUnlessExpired(err)
		return nil, err
	}
	lw.watching()
	return drainOnStop{watch.Filter(events, func(event watch.Event) (watch.Event, bool) {
		if event.Type == watch.Error {
			lw.stopUnlessExpired(apierrors.FromObject(event.Object))
		}
		return event, true
	})}, nil
}

// stopUnlessExpired lets the Reflector handle an expired resource version, by listing again.
func (lw *listWatch[L]) stopUnlessExpired(err error) {
	lw.store.expire()
	if !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) {
		lw.stop(err)
	}
}

// drainOnStop ends the goroutine of a watch.Filter, which otherwise blocks on an unread event.
type drainOnStop struct{ watch.Interface }

func (w drainOnStop) Stop() {
	w.Interface.Stop()
	for range w.ResultChan() {
	}
}
