package manifests

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"path"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// The annotations of an object.
const (
	// digestKey holds the digest of the text that Thole last applied to the object.
	digestKey = "thole.dev/digest"
	// adoptedKey marks an object that existed before its manifest.
	adoptedKey = "thole.dev/adopted"
	pruneKey   = render.PruneAnnotation
)

var (
	namespaceKind = schema.GroupKind{Kind: "Namespace"}
	crdKind       = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
	jobKind       = schema.GroupKind{Group: "batch", Kind: "Job"}
)

// ref names an object as its manifest does. Only the API server knows whether
// a kind is namespaced, so two refs may mean one object; see scoped.
type ref struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

func refOf(wanted resources.WantedObject) ref {
	object := unstructured.Unstructured{Object: wanted.Object}
	return ref{Group: object.GroupVersionKind().Group, Kind: object.GetKind(), Namespace: object.GetNamespace(), Name: object.GetName()}
}

func (r ref) groupKind() schema.GroupKind { return schema.GroupKind{Group: r.Group, Kind: r.Kind} }

// scoped returns the ref with the namespace that the object really has.
func (r ref) scoped(namespaced bool) ref {
	r.Namespace = cmp.Or(r.Namespace, metav1.NamespaceDefault)
	if !namespaced {
		r.Namespace = ""
	}
	return r
}

// String returns the ID of the object's status, such as "deployment.apps/kube-system/coredns".
func (r ref) String() string {
	return path.Join(strings.ToLower(r.groupKind().String()), r.Namespace) + "/" + r.Name
}

// withDigests annotates each object with its digest. The digest is keyed, because people
// who may not read a Secret can read inventories, and could test guesses against a plain hash.
func withDigests(objects []config.Object, key string) []resources.WantedObject {
	var wanted []resources.WantedObject
	for _, given := range objects {
		object := shallowCopy(given)
		// "kubectl get -o yaml" adds these fields, and the API server would refuse them.
		for _, field := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"} {
			unstructured.RemoveNestedField(object.Object, "metadata", field)
		}
		sum := digest(key, object.Object)
		annotate(object, digestKey, sum)
		wanted = append(wanted, resources.WantedObject{Digest: sum, Object: object.Object})
	}
	return wanted
}

func digest(key string, value any) string {
	mac := hmac.New(sha256.New, []byte(key))
	_ = json.NewEncoder(mac).Encode(value) // All values are text, or have come from JSON.
	return hex.EncodeToString(mac.Sum(nil)[:12])
}

// shallowCopy returns a copy whose metadata fields can be set without changing the original.
func shallowCopy(object config.Object) *unstructured.Unstructured {
	object = maps.Clone(object)
	metadata, _ := object["metadata"].(config.Object)
	object["metadata"] = maps.Clone(metadata)
	return &unstructured.Unstructured{Object: object}
}

func annotate(object *unstructured.Unstructured, key, value string) {
	annotations := map[string]string{}
	maps.Copy(annotations, object.GetAnnotations())
	annotations[key] = value
	object.SetAnnotations(annotations)
}
