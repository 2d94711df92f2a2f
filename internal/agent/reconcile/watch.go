package reconcile

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/resources"
)

// Watch keeps a cache filled with the Kubernetes objects that match a filter, in a task of the given name.
// It returns as Go does.
func Watch[T metav1.Object, V any, L kube.List](
	p *Pass, name string, access resources.Access, source func(kubernetes.Interface) kube.Source[L], filter metav1.ListOptions, into *kube.Cache[T, V],
) (bool, error) {
	return p.Go(Task{Name: name, Key: []any{access, filter}, Work: func(ctx context.Context, working func()) error {
		client, err := kube.Client(access)
		if err != nil {
			return err
		}
		return kube.Watch(ctx, source(client), filter, into, working)
	}})
}
