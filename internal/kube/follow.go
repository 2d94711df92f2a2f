package kube

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// pageSize bounds how many whole objects are in memory at once.
const pageSize = 250

// Source is a typed client whose lists are of type L.
type Source[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// Sink receives the objects that Follow lists and watches.
type Sink[T metav1.Object] interface {
	Set(T)
	Delete(name string)
	// Listed is called after each complete list, with the names of all objects that exist.
	Listed(names map[string]bool)
}

// Follow lists and watches objects into a sink, until the context ends or a request
// fails. Unlike an informer it caches no objects and hides no errors: its caller shows
// them, and retries. It calls watching whenever a watch has begun.
func Follow[T metav1.Object, L runtime.Object](ctx context.Context, source Source[L], filter metav1.ListOptions, sink Sink[T], watching func()) error {
	for {
		version, err := list(ctx, source, filter, sink)
		for err == nil {
			began := time.Now()
			version, err = watchFrom(ctx, source, filter, version, sink, watching)
			// Pause between watches, so as not to flood a server that ends each one at once.
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(time.Until(began.Add(250 * time.Millisecond))):
			}
		}
		if !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) {
			return err
		}
	}
}

func list[T metav1.Object, L runtime.Object](ctx context.Context, source Source[L], filter metav1.ListOptions, sink Sink[T]) (version string, err error) {
	names := map[string]bool{}
	for filter.Limit = pageSize; ; {
		page, err := source.List(ctx, filter)
		if err != nil {
			return "", err
		}
		position, err := meta.ListAccessor(page)
		if err != nil {
			return "", err
		}
		if err := meta.EachListItem(page, func(item runtime.Object) error {
			if object, ok := item.(T); ok {
				names[object.GetName()] = true
				sink.Set(object)
			}
			return nil
		}); err != nil {
			return "", err
		}
		if filter.Continue = position.GetContinue(); filter.Continue == "" {
			sink.Listed(names)
			return position.GetResourceVersion(), nil
		}
	}
}

func watchFrom[T metav1.Object, L runtime.Object](ctx context.Context, source Source[L], filter metav1.ListOptions, version string, sink Sink[T], watching func()) (string, error) {
	filter.ResourceVersion, filter.AllowWatchBookmarks = version, true
	events, err := source.Watch(ctx, filter)
	if err != nil {
		return version, err
	}
	defer events.Stop()
	watching()

	for event := range events.ResultChan() {
		object, ok := event.Object.(T)
		if !ok {
			return version, apierrors.FromObject(event.Object)
		}
		version = object.GetResourceVersion()
		switch event.Type {
		case watch.Added, watch.Modified:
			sink.Set(object)
		case watch.Deleted:
			sink.Delete(object.GetName())
		default:
		}
	}
	return version, nil
}
