package kube

import (
	"maps"
	"reflect"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Mirror is a Sink that keeps a summary V of each object T, and tells its
// subscribers which ones changed. It is safe for concurrent use.
type Mirror[T metav1.Object, V any] struct {
	summarize func(T) V

	mu            sync.Mutex
	items         map[string]V
	listed        bool
	subscriptions []*Subscription[V]
}

// NewMirror returns an empty mirror.
func NewMirror[T metav1.Object, V any](summarize func(T) V) *Mirror[T, V] {
	return &Mirror[T, V]{summarize: summarize, items: map[string]V{}}
}

// Set implements Sink. It wakes only the subscribers whose view of the object has changed.
func (m *Mirror[T, V]) Set(object T) {
	name, summary := object.GetName(), m.summarize(object)
	m.mu.Lock()
	defer m.mu.Unlock()
	before, existed := m.items[name]
	m.items[name] = summary
	for _, subscription := range m.subscriptions {
		if !existed || !reflect.DeepEqual(subscription.view(before), subscription.view(summary)) {
			subscription.markChanged(name)
		}
	}
}

// Delete implements Sink.
func (m *Mirror[T, V]) Delete(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.delete(name)
}

func (m *Mirror[T, V]) delete(name string) {
	delete(m.items, name)
	for _, subscription := range m.subscriptions {
		subscription.markChanged(name)
	}
}

// Listed implements Sink.
func (m *Mirror[T, V]) Listed(names map[string]bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name := range m.items {
		if !names[name] {
			m.delete(name)
		}
	}
	m.listed = true
	for _, subscription := range m.subscriptions {
		subscription.markChanged()
	}
}

// Clear forgets everything, as if nothing had been listed.
func (m *Mirror[T, V]) Clear() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name := range m.items {
		m.delete(name)
	}
	m.listed = false
}

// Get returns one summary.
func (m *Mirror[T, V]) Get(name string) (V, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	summary, ok := m.items[name]
	return summary, ok
}

// Complete reports whether a whole list has been seen.
func (m *Mirror[T, V]) Complete() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.listed
}

// All returns every summary, by name.
func (m *Mirror[T, V]) All() []V {
	m.mu.Lock()
	defer m.mu.Unlock()
	all := make([]V, 0, len(m.items))
	for _, name := range slices.Sorted(maps.Keys(m.items)) {
		all = append(all, m.items[name])
	}
	return all
}

// Subscribe returns a subscription to the objects that are added, deleted, or whose
// result from view changes. Call it before the mirror is filled.
func (m *Mirror[T, V]) Subscribe(view func(V) any) *Subscription[V] {
	m.mu.Lock()
	defer m.mu.Unlock()
	subscription := &Subscription[V]{view: view, changed: map[string]bool{}}
	m.subscriptions = append(m.subscriptions, subscription)
	return subscription
}

// Subscription collects changes for one controller.
type Subscription[V any] struct {
	view func(V) any

	mu      sync.Mutex
	changed map[string]bool
	wake    func()
}

// Take returns the names that changed since the last call, and has wake called
// when there are more.
func (s *Subscription[V]) Take(wake func()) map[string]bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	changed := s.changed
	s.changed, s.wake = map[string]bool{}, wake
	return changed
}

func (s *Subscription[V]) markChanged(names ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range names {
		s.changed[name] = true
	}
	if s.wake != nil {
		s.wake()
	}
}
