package kube

import (
	"maps"
	"reflect"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// Cache keeps a summary V of each object T, and tells its subscribers which ones changed. An
// object's key is "namespace/name", or its name if it has no namespace. A Cache outlasts the Watch
// that fills it, so it stays readable while Kubernetes is down or credentials change. It is safe for
// concurrent use.
type Cache[T metav1.Object, V any] struct {
	summarize func(T) V

	mu       sync.Mutex
	items    map[string]V
	complete bool
	// expired is set from when a watch can no longer be continued until the next list.
	expired       bool
	subscriptions []*Subscription[V]
}

// NewCache returns an empty cache.
func NewCache[T metav1.Object, V any](summarize func(T) V) *Cache[T, V] {
	return &Cache[T, V]{summarize: summarize, items: map[string]V{}}
}

func keyOf(object metav1.Object) string { return cache.MetaObjectToName(object).String() }

// Set adds or updates an object.
func (c *Cache[T, V]) Set(object T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.set(keyOf(object), c.summarize(object))
}

// Delete removes an object.
func (c *Cache[T, V]) Delete(object T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.delete(keyOf(object))
}

// Replace makes the cache complete, with only the given objects.
func (c *Cache[T, V]) Replace(objects ...T) {
	summaries := map[string]V{}
	for _, object := range objects {
		summaries[keyOf(object)] = c.summarize(object)
	}
	c.replace(summaries)
}

// Clear forgets everything, as if nothing had been listed.
func (c *Cache[T, V]) Clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key := range c.items {
		c.delete(key)
	}
	c.complete = false
}

func (c *Cache[T, V]) replace(summaries map[string]V) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key := range c.items {
		if _, exists := summaries[key]; !exists {
			c.delete(key)
		}
	}
	for key, summary := range summaries {
		c.set(key, summary)
	}
	c.complete, c.expired = true, false
	for _, subscription := range c.subscriptions {
		subscription.markChanged()
	}
}

// set wakes only the subscribers whose view of the object has changed.
func (c *Cache[T, V]) set(key string, summary V) {
	before, existed := c.items[key]
	c.items[key] = summary
	for _, subscription := range c.subscriptions {
		if !existed || !reflect.DeepEqual(subscription.view(before), subscription.view(summary)) {
			subscription.markChanged(key)
		}
	}
}

func (c *Cache[T, V]) delete(key string) {
	delete(c.items, key)
	for _, subscription := range c.subscriptions {
		subscription.markChanged(key)
	}
}

// Get returns one summary.
func (c *Cache[T, V]) Get(key string) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	summary, ok := c.items[key]
	return summary, ok
}

// Complete reports whether a whole list has been seen.
func (c *Cache[T, V]) Complete() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.complete
}

// Expired reports whether the cache has missed changes, and is about to be listed again.
func (c *Cache[T, V]) Expired() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.expired
}

func (c *Cache[T, V]) expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.expired = true
}

// All returns every summary, by key.
func (c *Cache[T, V]) All() []V {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := make([]V, 0, len(c.items))
	for _, key := range slices.Sorted(maps.Keys(c.items)) {
		all = append(all, c.items[key])
	}
	return all
}

// Subscribe returns a subscription to the objects that are added, deleted, or whose
// result from view changes. Call it before the cache is filled.
func (c *Cache[T, V]) Subscribe(view func(V) any) *Subscription[V] {
	c.mu.Lock()
	defer c.mu.Unlock()
	subscription := &Subscription[V]{view: view, changed: map[string]bool{}}
	c.subscriptions = append(c.subscriptions, subscription)
	return subscription
}

// Subscription collects changes for one controller.
type Subscription[V any] struct {
	view func(V) any

	mu      sync.Mutex
	changed map[string]bool
	wake    func()
}

// Take returns the keys that changed since the last call, and has wake called
// when there are more.
func (s *Subscription[V]) Take(wake func()) map[string]bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	changed := s.changed
	s.changed, s.wake = map[string]bool{}, wake
	return changed
}

func (s *Subscription[V]) markChanged(keys ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range keys {
		s.changed[key] = true
	}
	if s.wake != nil {
		s.wake()
	}
}
