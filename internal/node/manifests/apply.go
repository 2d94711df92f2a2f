package manifests

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/restmapper"

	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/reconcile"
	"github.com/tholepin/thole/internal/resources"
)

const requestTimeout = 30 * time.Second

// object is one object of a manifest.
type object struct {
	manifest string
	*unstructured.Unstructured
}

// Apply creates the objects of the manifests.
func Apply() reconcile.Controller {
	return reconcile.Controller{
		Name:    "manifests-apply",
		Inputs:  []resources.Ref{resources.Manifests, resources.KubeAccess, resources.APIServerStatus},
		Outputs: []resources.Ref{resources.ManifestStatus},
		Reconcile: func(ctx context.Context, p *reconcile.Pass) error {
			all, access, server := resources.Manifests.List(p), resources.KubeAccess.Get(p), resources.APIServerStatus.Get(p)
			if len(all) == 0 {
				return nil
			}
			if access == nil || server == nil || !server.Ready {
				return reconcile.Waiting("the API server")
			}
			client, err := newClient(*access)
			if err != nil {
				return err
			}

			failed := map[string]bool{}
			var errs []error
			for _, next := range inOrder(all) {
				if err := client.create(ctx, next); err != nil {
					failed[next.manifest] = true
					errs = append(errs, fmt.Errorf("create %s %s of manifest %s: %w", next.GetKind(), next.GetName(), next.manifest, err))
				}
			}
			var status k8s.ManifestStatusSpec
			for _, manifest := range all {
				if !failed[manifest.ID] {
					status.ManifestsApplied = append(status.ManifestsApplied, manifest.ID)
				}
			}
			resources.ManifestStatus.Put(p, status)
			return errors.Join(errs...)
		},
	}
}

// inOrder puts Namespaces and CRDs before the objects that may need them.
func inOrder(manifests []resources.Item[k8s.ManifestSpec]) []object {
	var objects []object
	for _, manifest := range manifests {
		for _, item := range manifest.Spec.Items {
			objects = append(objects, object{manifest: manifest.ID, Unstructured: &unstructured.Unstructured{Object: item.Object}})
		}
	}
	rank := func(o object) int {
		return slices.Index([]string{"CustomResourceDefinition", "Namespace"}, o.GetKind())
	}
	slices.SortStableFunc(objects, func(a, b object) int { return rank(b) - rank(a) })
	return objects
}

type client struct {
	objects dynamic.Interface
	kinds   meta.RESTMapper
}

func newClient(access resources.Access) (client, error) {
	config := kube.Config(access)
	config.Timeout = requestTimeout
	objects, err1 := dynamic.NewForConfig(config)
	kinds, err2 := discovery.NewDiscoveryClientForConfig(config)
	if err := errors.Join(err1, err2); err != nil {
		return client{}, fmt.Errorf("make a client for %s: %w", access.Server, err)
	}
	return client{objects: objects, kinds: restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(kinds))}, nil
}

func (c client) create(ctx context.Context, o object) error {
	kind := o.GroupVersionKind()
	mapping, err := c.kinds.RESTMapping(kind.GroupKind(), kind.Version)
	if err != nil {
		return err
	}
	namespace := ""
	if mapping.Scope.Name() == meta.RESTScopeNameNamespace {
		namespace = cmp.Or(o.GetNamespace(), metav1.NamespaceDefault)
	}
	target := c.objects.Resource(mapping.Resource).Namespace(namespace)

	// A Service that exists fails to be created because its address is taken.
	if _, err := target.Get(ctx, o.GetName(), metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	if _, err := target.Create(ctx, o.Unstructured, metav1.CreateOptions{FieldManager: kube.FieldManager}); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return nil
}
