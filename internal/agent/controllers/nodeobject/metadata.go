package nodeobject

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/resources"
)

const updateTimeout = 15 * time.Second

// Metadata keeps the config's labels, annotations and taints on the Node.
func Metadata(nodes *kube.Nodes) reconcile.Controller {
	changes := nodes.Subscribe(func(node kube.Node) any { return []any{node.UID, node.Labels, node.Annotations, node.Taints} })
	return reconcile.Controller{
		Name:   "node-metadata",
		Inputs: resources.NodeAnd(resources.KubeAccess),
		Reconcile: func(ctx context.Context, p *reconcile.Pass) error {
			changes.Take(p.Wake)
			node, access := resources.Node(p), resources.KubeAccess.Get(p)
			if node == nil || access == nil {
				return nil
			}
			known, exists := nodes.Get(node.Name())
			if !exists {
				return nil
			}
			edits, clashes := plan(known, node.NodeMetadata())
			if len(clashes) > 0 {
				p.Unfinished(reconcile.Waiting("someone else's value of %v to be removed from the Node, which the config's would replace", clashes))
			}
			if len(edits) == 0 {
				return nil
			}

			client, err := kube.Client(*access)
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(ctx, updateTimeout)
			defer cancel()
			return applyEdits(ctx, client.CoreV1().Nodes(), known.Name, edits)
		},
	}
}

// applyEdits tries all edits in one update, and if that is forbidden, one at a time. Kubernetes
// forbids a worker some labels and all taints, and those must not block the rest.
func applyEdits(ctx context.Context, client typedcorev1.NodeInterface, name string, edits []edit) error {
	err := update(ctx, client, name, edits)
	if !apierrors.IsForbidden(err) {
		return err
	}
	var errs []error
	for _, one := range edits {
		if err := update(ctx, client, name, []edit{one}); apierrors.IsForbidden(err) {
			errs = append(errs, fmt.Errorf("set %s %s: Kubernetes does not let a worker do so; do it with kubectl", one.kind, one.key))
		} else {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func update(ctx context.Context, client typedcorev1.NodeInterface, name string, edits []edit) error {
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		current, err := client.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		edited := current.DeepCopy()
		for _, one := range edits {
			one.applyTo(edited)
		}
		if reflect.DeepEqual(current, edited) {
			return nil
		}
		_, err = client.Update(ctx, edited, metav1.UpdateOptions{FieldManager: kube.FieldManager})
		return err
	})
	if err != nil {
		return fmt.Errorf("update Node %s: %w", name, err)
	}
	return nil
}
