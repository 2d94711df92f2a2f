package kube

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Notify is Follow for a caller that reads the objects afresh when it acts: it
// calls changed after each list, and whenever an object comes, changes or goes.
func Notify[L runtime.Object](ctx context.Context, source Source[L], filter metav1.ListOptions, changed, watching func()) error {
	return Follow[metav1.Object](ctx, source, filter, bell(changed), watching)
}

type bell func()

func (b bell) Set(metav1.Object)      { b() }
func (b bell) Delete(string)          { b() }
func (b bell) Listed(map[string]bool) { b() }
