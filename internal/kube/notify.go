package kube

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Notify is Follow for a caller that reads the objects afresh when it acts: it calls
// changed after each list, and whenever an object is added, changed or deleted.
func Notify[L runtime.Object](ctx context.Context, source Source[L], filter metav1.ListOptions, changed, watching func()) error {
	return Follow[metav1.Object](ctx, source, filter, notifySink(changed), watching)
}

// notifySink is a Sink that calls a function for every event, and keeps nothing.
type notifySink func()

func (notify notifySink) Set(metav1.Object)      { notify() }
func (notify notifySink) Delete(string)          { notify() }
func (notify notifySink) Listed(map[string]bool) { notify() }
