package nodeobject

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	corev1 "k8s.io/api/core/v1"

	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/render"
)

// kind is a label, an annotation or a taint.
type kind string

const (
	label      kind = "label"
	annotation kind = "annotation"
	taint      kind = "taint"
)

// ownedKeys are the annotations in which the Node lists the keys that came from the config.
var ownedKeys = map[kind]string{
	label:      constants.AnnotationOwnedLabels,
	annotation: constants.AnnotationOwnedAnnotations,
	taint:      constants.AnnotationOwnedTaints,
}

// edit sets a key and marks it as owned by the config, or, with a nil value, removes the key and
// the mark. A taint's value is "value:Effect".
type edit struct {
	kind  kind
	key   string
	value *string
}

// plan returns the edits that give a Node the wanted metadata. A key that someone else has set to
// another value is left alone, and returned in clashes.
func plan(node kube.Node, wanted render.NodeMetadata) (edits []edit, clashes []string) {
	compare := func(kind kind, have, want map[string]string) {
		owned := ownedBy(node.Annotations, kind)
		for _, key := range owned {
			if _, still := want[key]; !still {
				edits = append(edits, edit{kind: kind, key: key})
			}
		}
		for _, key := range slices.Sorted(maps.Keys(want)) {
			current, exists := have[key]
			switch same, ours := exists && current == want[key], slices.Contains(owned, key); {
			case exists && !same && !ours:
				clashes = append(clashes, string(kind)+" "+key)
			case !same || !ours:
				edits = append(edits, edit{kind: kind, key: key, value: new(want[key])})
			}
		}
	}
	compare(label, node.Labels, wanted.Labels)
	compare(annotation, node.Annotations, wanted.Annotations)
	compare(taint, taintValues(node.Taints), taintValues(wanted.Taints))
	return edits, clashes
}

func taintValues(taints []corev1.Taint) map[string]string {
	values := map[string]string{}
	for _, one := range taints {
		values[one.Key] = one.Value + ":" + string(one.Effect)
	}
	return values
}

// ownedBy returns the keys that the config has set. A malformed list counts as empty.
func ownedBy(annotations map[string]string, kind kind) []string {
	var keys []string
	if json.Unmarshal([]byte(annotations[ownedKeys[kind]]), &keys) != nil {
		return nil
	}
	return keys
}

func (e edit) applyTo(node *corev1.Node) {
	switch e.kind {
	case label:
		setKey(&node.Labels, e.key, e.value)
	case annotation:
		setKey(&node.Annotations, e.key, e.value)
	case taint:
		if e.value != nil && taintValues(node.Spec.Taints)[e.key] == *e.value {
			break
		}
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(one corev1.Taint) bool { return one.Key == e.key })
		if e.value != nil {
			value, effect, _ := strings.Cut(*e.value, ":")
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: e.key, Value: value, Effect: corev1.TaintEffect(effect)})
		}
	}

	owned := slices.DeleteFunc(ownedBy(node.Annotations, e.kind), func(key string) bool { return key == e.key })
	if e.value != nil {
		owned = append(owned, e.key)
	}
	var list *string
	if len(owned) > 0 {
		slices.Sort(owned)
		text, _ := json.Marshal(owned) // Strings always encode.
		list = new(string(text))
	}
	setKey(&node.Annotations, ownedKeys[e.kind], list)
}

func setKey(values *map[string]string, key string, value *string) {
	if value == nil {
		delete(*values, key)
		return
	}
	if *values == nil {
		*values = map[string]string{}
	}
	(*values)[key] = *value
}
