package kube

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

// store receives a Reflector's objects. Replace gets the results of trim, and the other methods get
// whole objects.
type store interface {
	cache.ReflectorStore
	trim(runtime.Object) runtime.Object
	// expire says that changes are being missed until the next Replace.
	expire()
}

// cacheStore is a store that fills a Cache.
type cacheStore[T metav1.Object, V any] struct{ cache *Cache[T, V] }

// listItem is a summary in the form of an object, which a list's items must have.
type listItem[V any] struct {
	runtime.Unknown
	key     string
	summary V
}

func (s cacheStore[T, V]) trim(object runtime.Object) runtime.Object {
	return &listItem[V]{key: keyOf(object.(T)), summary: s.cache.summarize(object.(T))}
}

func (s cacheStore[T, V]) Replace(items []any, _ string) error {
	summaries := map[string]V{}
	for _, item := range items {
		item := item.(*listItem[V])
		summaries[item.key] = item.summary
	}
	s.cache.replace(summaries)
	return nil
}

func (s cacheStore[T, V]) expire()                 { s.cache.expire() }
func (s cacheStore[T, V]) Add(object any) error    { s.cache.Set(object.(T)); return nil }
func (s cacheStore[T, V]) Update(object any) error { return s.Add(object) }
func (s cacheStore[T, V]) Delete(object any) error { s.cache.Delete(object.(T)); return nil }
func (cacheStore[T, V]) Resync() error             { return nil }

// notifyStore is a store that calls a function for every change, and keeps nothing.
type notifyStore func()

func (notifyStore) trim(runtime.Object) runtime.Object { return &runtime.Unknown{} }
func (notify notifyStore) Replace([]any, string) error { notify(); return nil }
func (notify notifyStore) Add(any) error               { notify(); return nil }
func (notify notifyStore) Update(any) error            { notify(); return nil }
func (notify notifyStore) Delete(any) error            { notify(); return nil }
func (notifyStore) expire()                            {}
func (notifyStore) Resync() error                      { return nil }
