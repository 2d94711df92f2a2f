package manifests

import (
	"cmp"
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/restmapper"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/resources"
)

const requestTimeout = 30 * time.Second

var errNotServed = errors.New("the API server does not serve this kind in this version; its CRD may be missing")

// cluster reads and writes objects of any kind.
type cluster struct {
	typed     kubernetes.Interface
	objects   dynamic.Interface
	discovery discovery.CachedDiscoveryInterfaceWithContext
	mapper    *restmapper.DeferredDiscoveryRESTMapper
}

func newCluster(access resources.Access) (*cluster, error) {
	settings := kube.Config(access)
	settings.Timeout = requestTimeout
	typed, err := kube.ClientFor(settings)
	if err != nil {
		return nil, err
	}
	objects, err := kube.DynamicClient(settings)
	if err != nil {
		return nil, err
	}
	cached := memory.NewMemCacheClientWithContext(discovery.ToDiscoveryInterfaceWithContext(typed.Discovery()))
	return &cluster{typed: typed, objects: objects, discovery: cached, mapper: restmapper.NewDeferredDiscoveryRESTMapperWithContext(cached)}, nil
}

// target addresses one object, which may not exist.
type target struct {
	client dynamic.ResourceInterface
	// namespace is empty if the kind has none.
	namespace, name string
}

// locate maps an object to its resource in the given version or, if that is empty, in
// the preferred one.
func (c *cluster) locate(ctx context.Context, object ref, version string) (target, error) {
	mapping, err := c.mapper.RESTMappingWithContext(ctx, object.groupKind(), version)
	if meta.IsNoMatchError(err) {
		// The mapper also reports no match while the group's server is down. Its objects
		// still exist then, and must stay in the inventory.
		_, _, err := c.discovery.ServerGroupsAndResourcesWithContext(ctx)
		failed, _ := discovery.GroupDiscoveryFailedErrorGroups(err)
		for groupVersion, cause := range failed {
			if groupVersion.Group == object.Group {
				return target{}, apierrors.NewServiceUnavailable(cause.Error())
			}
		}
		return target{}, errNotServed
	}
	if err != nil {
		return target{}, err
	}
	namespace := object.scoped(mapping.Scope.Name() == meta.RESTScopeNameNamespace).Namespace
	return target{client: c.objects.Resource(mapping.Resource).Namespace(namespace), namespace: namespace, name: object.Name}, nil
}

// inspect returns the object, if it exists, and the tool that manages it, if one does.
func (c *cluster) inspect(ctx context.Context, at target) (*unstructured.Unstructured, string, error) {
	live, err := at.client.Get(ctx, at.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, "", nil
	}
	if err != nil {
		return nil, "", err
	}
	annotations := live.GetAnnotations()
	if tool := managedBy(live); tool != "" || annotations[helmRelease] == "" {
		return live, tool, nil
	}

	// A manifest may carry Helm's annotations so that Helm can adopt the object. If Helm
	// then changes nothing, only its own record of the release tells.
	release, err := labels.ValidatedSelectorFromSet(labels.Set{"owner": "helm", "name": annotations[helmRelease]})
	if err != nil {
		return live, "", nil // No release can have such a name.
	}
	records, err := c.typed.CoreV1().Secrets(cmp.Or(annotations[helmReleaseNamespace], at.namespace)).
		List(ctx, metav1.ListOptions{LabelSelector: release.String(), Limit: 1})
	if err != nil || len(records.Items) == 0 {
		return live, "", err
	}
	return live, helm, nil
}

// perform carries out an action, or with dryRun only has the API server check it. It fails
// with a conflict if the object has changed since live was read.
func (at target) perform(ctx context.Context, what action, wanted config.Object, live *unstructured.Unstructured, dryRun bool) error {
	var mode []string
	if dryRun {
		mode = []string{metav1.DryRunAll}
	}
	switch what {
	case apply:
		return at.apply(ctx, wanted, live, mode)
	case prune:
		err := at.client.Delete(ctx, at.name, metav1.DeleteOptions{
			Preconditions:     &metav1.Preconditions{UID: new(live.GetUID()), ResourceVersion: new(live.GetResourceVersion())},
			PropagationPolicy: new(metav1.DeletePropagationBackground),
			DryRun:            mode,
		})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	default:
		return nil
	}
}

func (at target) apply(ctx context.Context, wanted config.Object, live *unstructured.Unstructured, dryRun []string) error {
	body := shallowCopy(wanted)
	body.SetNamespace(at.namespace)
	if live != nil {
		if isAdopted(live) {
			annotate(body, adoptedKey, "true")
		}
		patch, err := claimFieldsPatch(live)
		if err != nil {
			return err
		}
		if patch != nil {
			live, err = at.client.Patch(ctx, at.name, types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager, DryRun: dryRun})
			// After a dry run the old fields are still there, and could fail an apply that would work.
			if err != nil || dryRun != nil {
				return err
			}
		}
		body.SetResourceVersion(live.GetResourceVersion())
	}
	_, err := at.client.Apply(ctx, at.name, body, metav1.ApplyOptions{FieldManager: kube.FieldManager, Force: true, DryRun: dryRun})
	return err
}
