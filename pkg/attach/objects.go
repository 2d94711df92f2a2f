package attach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// object is a Kubernetes object of any kind. Fields are named by dotted paths.
type object struct{ unstructured.Unstructured }

func (o *object) String() string {
	return o.GetKind() + " " + path.Join(o.GetNamespace(), o.GetName())
}

func (o *object) value(field string) any {
	value, _, _ := unstructured.NestedFieldNoCopy(o.Object, strings.Split(field, ".")...)
	return value
}

func (o *object) text(field string) string {
	text, _ := o.value(field).(string)
	return text
}

// items returns the elements of a list field as strings. For an element that is a
// mapping, it takes the value of key.
func (o *object) items(field, key string) []string {
	list, _ := o.value(field).([]any)
	var items []string
	for _, item := range list {
		if mapping, ok := item.(map[string]any); ok {
			item = mapping[key]
		}
		text, _ := item.(string)
		items = append(items, text)
	}
	return items
}

func (o *object) deleting() bool { return o.GetDeletionTimestamp() != nil }

// reader reads the management cluster. It caches API discovery, so each attempt makes
// a new one.
type reader struct {
	client    kubernetes.Interface
	documents map[string][]byte
}

func newReader(client kubernetes.Interface) *reader {
	return &reader{client: client, documents: map[string][]byte{}}
}

func (r *reader) request() *rest.Request {
	return r.client.Discovery().RESTClient().Get().SetHeader("Accept", "application/json")
}

// discover reads a discovery document. One that does not exist is empty.
func (r *reader) discover(ctx context.Context, location string, into any) error {
	if r.documents[location] == nil {
		text, err := r.request().AbsPath(location).DoRaw(ctx)
		if apierrors.IsNotFound(err) {
			text, err = []byte("{}"), nil
		}
		if err != nil {
			return fmt.Errorf("ask the management cluster for %s: %w", location, err)
		}
		r.documents[location] = text
	}
	return json.Unmarshal(r.documents[location], into)
}

// locate starts a request for a kind, in the first version that serves it. Providers
// share groups, so a group's preferred version may not have the kind.
func (r *reader) locate(ctx context.Context, kind schema.GroupKind, namespace string) (*rest.Request, error) {
	var group metav1.APIGroup
	if err := r.discover(ctx, "/apis/"+kind.Group, &group); err != nil {
		return nil, err
	}
	for _, version := range group.Versions {
		var served metav1.APIResourceList
		if err := r.discover(ctx, "/apis/"+version.GroupVersion, &served); err != nil {
			return nil, err
		}
		for _, resource := range served.APIResources {
			if resource.Kind == kind.Kind && !strings.Contains(resource.Name, "/") {
				return r.request().AbsPath("/apis", version.GroupVersion).NamespaceIfScoped(namespace, resource.Namespaced && namespace != "").Resource(resource.Name), nil
			}
		}
	}
	return nil, incompletef("the management cluster does not serve %s", kind)
}

func (r *reader) get(ctx context.Context, kind schema.GroupKind, namespace, name string) (*object, error) {
	request, err := r.locate(ctx, kind, namespace)
	if err != nil {
		return nil, err
	}
	result := request.Name(name).Do(ctx)
	if err := result.Error(); apierrors.IsNotFound(err) {
		return nil, incompletef("%s %s does not exist", kind.Kind, path.Join(namespace, name))
	} else if err != nil {
		return nil, fmt.Errorf("read %s %s: %w", kind.Kind, path.Join(namespace, name), err)
	}
	text, _ := result.Raw()
	found := &object{}
	return found, found.UnmarshalJSON(text)
}

// list returns the objects of a kind that match a selector. by is "labelSelector" or
// "fieldSelector".
func (r *reader) list(ctx context.Context, kind schema.GroupKind, namespace, by, selector string) ([]*object, error) {
	request, err := r.locate(ctx, kind, namespace)
	if err != nil {
		return nil, err
	}
	result := request.Param(by, selector).Do(ctx)
	if err := result.Error(); err != nil {
		return nil, fmt.Errorf("list %ss: %w", kind.Kind, err)
	}
	text, _ := result.Raw()
	var list unstructured.UnstructuredList
	if err := list.UnmarshalJSON(text); err != nil {
		return nil, fmt.Errorf("list %ss: %w", kind.Kind, err)
	}
	var objects []*object
	for _, item := range list.Items {
		objects = append(objects, &object{item})
	}
	return objects, nil
}

// follow returns the object that a reference names. Before v1beta2 a reference
// has an apiVersion and may have a namespace; since then it has an apiGroup.
func (r *reader) follow(ctx context.Context, from *object, field string) (*object, error) {
	group, _, _ := strings.Cut(from.text(field+".apiVersion"), "/")
	kind := schema.GroupKind{Group: cmp.Or(from.text(field+".apiGroup"), group), Kind: from.text(field + ".kind")}
	name := from.text(field + ".name")
	switch {
	case name == "":
		return nil, incompletef("%s: %s is not set", from, field)
	case kind.Group == "" || kind.Kind == "":
		return nil, incompletef("%s: %s lacks a kind or an API group", from, field)
	}
	found, err := r.get(ctx, kind, cmp.Or(from.text(field+".namespace"), from.GetNamespace()), name)
	if err != nil {
		return nil, fmt.Errorf("%s: %s: %w", from, field, err)
	}
	return found, nil
}

// secret returns the value of one key of a Secret.
func (r *reader) secret(ctx context.Context, namespace, name, key string) ([]byte, error) {
	secret, err := r.client.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil, incompletef("Secret %s/%s, for data.%s, does not exist", namespace, name, key)
	case err != nil:
		return nil, fmt.Errorf("read Secret %s/%s: %w", namespace, name, err)
	case len(secret.Data[key]) == 0:
		return nil, incompletef("Secret %s/%s: data.%s is not set", namespace, name, key)
	default:
		return secret.Data[key], nil
	}
}

// unavailable reports whether a source is merely missing or forbidden, so that the
// next may be tried. Any other error could hide a better answer.
func unavailable(err error) bool { return errors.Is(err, ErrIncomplete) || apierrors.IsForbidden(err) }
