package manifests

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/csaupgrade"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/resources"
)

const requestTimeout = 30 * time.Second

var errNotServed = errors.New("the API server does not serve this kind in this version; its CRD may be missing")

// cluster reads and writes objects of any kind.
type cluster struct {
	typed   kubernetes.Interface
	objects dynamic.Interface
	// served has a func() (metav1.APIResourceList, error) for each group version.
	// Full discovery would cost more, and suffer from every broken API service.
	served sync.Map
}

func newCluster(access resources.Access) (*cluster, error) {
	settings := kube.Config(access)
	settings.Timeout = requestTimeout
	typed, err1 := kubernetes.NewForConfig(settings)
	objects, err2 := dynamic.NewForConfig(settings)
	if err := errors.Join(err1, err2); err != nil {
		return nil, fmt.Errorf("make a client for %s: %w", access.Server, err)
	}
	return &cluster{typed: typed, objects: objects}, nil
}

// place is where an object is, or would be.
type place struct {
	client dynamic.ResourceInterface
	// namespace is empty if the kind has none.
	namespace, name string
}

func (c *cluster) locate(ctx context.Context, object ref, version string) (place, error) {
	groupVersion := schema.GroupVersion{Group: object.Group, Version: version}
	ask, _ := c.served.LoadOrStore(groupVersion, sync.OnceValues(func() (list metav1.APIResourceList, err error) {
		root := "/apis"
		if object.Group == "" {
			root = "/api"
		}
		err = c.typed.Discovery().RESTClient().Get().AbsPath(path.Join(root, groupVersion.String())).Do(ctx).Into(&list)
		return list, err
	}))
	list, err := ask.(func() (metav1.APIResourceList, error))()
	if err != nil && !apierrors.IsNotFound(err) {
		return place{}, err
	}
	for _, served := range list.APIResources {
		if served.Kind == object.Kind && !strings.Contains(served.Name, "/") {
			namespace := object.placed(served.Namespaced).Namespace
			return place{client: c.objects.Resource(groupVersion.WithResource(served.Name)).Namespace(namespace), namespace: namespace, name: object.Name}, nil
		}
	}
	return place{}, errNotServed
}

// relocate is locate for an object that may have outlived the version it was written in.
func (c *cluster) relocate(ctx context.Context, object ref, version string) (place, error) {
	found, err := c.locate(ctx, object, version)
	if !errors.Is(err, errNotServed) || object.Group == "" {
		return found, err
	}
	var group metav1.APIGroup
	if err := c.typed.Discovery().RESTClient().Get().AbsPath("/apis", object.Group).Do(ctx).Into(&group); err != nil && !apierrors.IsNotFound(err) {
		return place{}, err
	}
	for _, other := range group.Versions {
		if found, err = c.locate(ctx, object, other.Version); !errors.Is(err, errNotServed) {
			break
		}
	}
	return found, err
}

// inspect returns the object, if it exists, and the tool that has taken it over.
func (c *cluster) inspect(ctx context.Context, at place) (*unstructured.Unstructured, string, error) {
	live, err := at.client.Get(ctx, at.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, "", nil
	}
	if err != nil {
		return nil, "", err
	}
	annotations := live.GetAnnotations()
	if tool := takenBy(live); tool != "" || annotations[helmRelease] == "" {
		return live, tool, nil
	}

	// A manifest may carry Helm's mark so that Helm can adopt the object. If Helm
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

// perform fails with a conflict if the object is no longer the one that the
// action was decided for.
func (at place) perform(ctx context.Context, what action, wanted config.Object, live *unstructured.Unstructured) error {
	switch what {
	case create:
		_, err := at.client.Create(ctx, at.body(wanted), metav1.CreateOptions{FieldManager: kube.FieldManager, FieldValidation: metav1.FieldValidationStrict})
		return err
	case apply:
		return at.apply(ctx, at.body(wanted), live)
	case prune:
		err := at.client.Delete(ctx, at.name, metav1.DeleteOptions{
			Preconditions:     &metav1.Preconditions{UID: new(live.GetUID()), ResourceVersion: new(live.GetResourceVersion())},
			PropagationPolicy: new(metav1.DeletePropagationBackground),
		})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	default:
		return nil
	}
}

func (at place) body(wanted config.Object) *unstructured.Unstructured {
	body := editable(wanted)
	body.SetNamespace(at.namespace)
	return body
}

func (at place) apply(ctx context.Context, body, live *unstructured.Unstructured) error {
	if live != nil {
		if isAdopted(live) {
			annotate(body, adoptedKey, "true")
		}
		// A field from a plain create or update would stay when it leaves the manifest.
		patch, err := csaupgrade.UpgradeManagedFieldsPatch(live, ownManagers, kube.FieldManager)
		if err == nil && patch != nil {
			live, err = at.client.Patch(ctx, at.name, types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager})
		}
		if err != nil {
			return err
		}
		body.SetResourceVersion(live.GetResourceVersion())
	}
	_, err := at.client.Apply(ctx, at.name, body, metav1.ApplyOptions{FieldManager: kube.FieldManager, Force: true})
	return err
}
