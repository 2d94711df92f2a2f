package resources

import (
	"reflect"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/resource/meta/spec"
	"github.com/cosi-project/runtime/pkg/resource/protobuf"
	"go.yaml.in/yaml/v4"
)

// ownNamespace is where Thole's own types live.
const ownNamespace = "runtime"

// Own is a resource of one of Thole's own types. Its spec is encoded as YAML, also
// inside COSI's protobuf form.
type Own[S any] struct {
	md   resource.Metadata
	spec ownSpec[S]
}

type ownSpec[S any] struct{ value S }

func (s ownSpec[S]) MarshalYAML() (any, error)     { return s.value, nil }
func (s ownSpec[S]) MarshalProto() ([]byte, error) { return yaml.Marshal(s.value) }

// Metadata implements resource.Resource.
func (r *Own[S]) Metadata() *resource.Metadata { return &r.md }

// Spec implements resource.Resource.
func (r *Own[S]) Spec() any { return r.spec }

// TypedSpec implements Typed.
func (r *Own[S]) TypedSpec() *S { return &r.spec.value }

// DeepCopy shares what the spec points to, as specs are never changed in place.
func (r *Own[S]) DeepCopy() resource.Resource { return &Own[S]{md: r.md, spec: r.spec} }

// ResourceDefinition implements meta.ResourceWithRD.
func (r *Own[S]) ResourceDefinition() meta.ResourceDefinitionSpec {
	return ownDefinitions[reflect.TypeFor[S]()]
}

// UnmarshalProto lets clients of the API read the type.
func (r *Own[S]) UnmarshalProto(md *resource.Metadata, data []byte) error {
	r.md = *md
	return yaml.Unmarshal(data, &r.spec.value)
}

var ownDefinitions = map[reflect.Type]meta.ResourceDefinitionSpec{}

// own defines a type. Columns are pairs of a heading and a key of the spec.
func own[S any](plural string, sensitivity spec.Sensitivity, columns ...[2]string) Kind[S] {
	definition := meta.ResourceDefinitionSpec{Type: plural + ".thole.dev", DefaultNamespace: ownNamespace, Sensitivity: sensitivity}
	for _, column := range columns {
		definition.PrintColumns = append(definition.PrintColumns, meta.PrintColumn{Name: column[0], JSONPath: "{." + column[1] + "}"})
	}
	if other, taken := ownDefinitions[reflect.TypeFor[S]()]; taken {
		// The later definition would replace the earlier one's sensitivity.
		panic(definition.Type + " needs a spec type of its own, and has that of " + other.Type)
	}
	ownDefinitions[reflect.TypeFor[S]()] = definition
	if err := protobuf.RegisterResource(definition.Type, &Own[S]{}); err != nil {
		panic(err)
	}
	return many[S](func(id resource.ID) *Own[S] {
		return &Own[S]{md: resource.NewMetadata(ownNamespace, definition.Type, id, resource.VersionUndefined)}
	})
}
