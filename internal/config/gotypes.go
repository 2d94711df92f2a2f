package config

import (
	"cmp"
	"encoding"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"go.yaml.in/yaml/v4"
)

// yamlFields returns the type of each key that a struct takes.
func yamlFields(typ reflect.Type) map[string]reflect.Type {
	fields := map[string]reflect.Type{}
	for field := range typ.Fields() {
		switch name, inline := yamlName(field); {
		case name == "":
		case inline:
			maps.Copy(fields, yamlFields(field.Type))
		default:
			fields[name] = field.Type
		}
	}
	return fields
}

// yamlName returns a struct field's key, which is empty if YAML leaves it out, and
// whether the field is an inlined struct.
func yamlName(field reflect.StructField) (name string, inline bool) {
	name, options, _ := strings.Cut(field.Tag.Get("yaml"), ",")
	if !field.IsExported() || name == "-" {
		return "", false
	}
	return cmp.Or(name, strings.ToLower(field.Name)), strings.Contains(options, "inline") && field.Type.Kind() == reflect.Struct
}

// decodesItself reports whether a type has a custom YAML decoder.
func decodesItself(typ reflect.Type) bool {
	pointer := reflect.PointerTo(typ)
	_, custom := pointer.MethodByName("UnmarshalYAML")
	return custom || typ == reflect.TypeFor[v1alpha1.Unstructured]() || pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// decodes reports whether a node decodes into a type. The decoder's error is dropped,
// because it quotes the value, which may be a secret.
func decodes(node *yaml.Node, typ reflect.Type) (ok bool) {
	defer func() { _ = recover() }()
	return node.Decode(reflect.New(typ).Interface()) == nil
}

func describeType(typ reflect.Type) string {
	switch typ {
	case reflect.TypeFor[time.Duration]():
		return "a duration such as 24h"
	case reflect.TypeFor[x509.PEMEncodedCertificateAndKey](), reflect.TypeFor[x509.PEMEncodedCertificate](), reflect.TypeFor[x509.PEMEncodedKey]():
		return "a mapping whose crt and key are PEM in base64"
	case reflect.TypeFor[v1alpha1.Unstructured]():
		return "a mapping with each key once"
	case reflect.TypeFor[v1alpha1.ArgValue]():
		return "text or a list of texts"
	case reflect.TypeFor[v1alpha1.Endpoint]():
		return "a URL"
	}
	switch kind := typ.Kind(); {
	case kind == reflect.Slice && typ.Elem().Kind() != reflect.Uint8:
		return "a list"
	case decodesItself(typ):
		return "a valid " + typ.Name()
	case kind == reflect.Bool:
		return "true or false"
	case kind == reflect.String:
		return "text"
	case kind == reflect.Struct || kind == reflect.Map:
		return "a mapping"
	default:
		return "a whole number in range"
	}
}

func describeNode(node *yaml.Node) string {
	switch {
	case node.Kind == yaml.MappingNode:
		return "a mapping"
	case node.Kind == yaml.SequenceNode:
		return "a list"
	case node.ShortTag() == "!!str":
		return "text"
	default:
		return "a value of type " + strings.TrimPrefix(node.ShortTag(), "!!")
	}
}

// suggest names the field that a mistyped key is closest to, if one is close.
func suggest(key string, fields map[string]reflect.Type) string {
	if key == "$patch" {
		return ": this is a patch, and a node takes a whole config"
	}
	best, fewest := "", 3
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if len(key) > len(name)+fewest {
			continue
		}
		if edits := editDistance(strings.ToLower(key), strings.ToLower(name)); edits < fewest {
			best, fewest = name, edits
		}
	}
	if best == "" {
		return ""
	}
	return "; did you mean " + best + "?"
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			replace := diagonal
			if a[i] != b[j] {
				replace++
			}
			diagonal, row[j+1] = row[j+1], min(replace, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
