package config

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"go.yaml.in/yaml/v4"
)

// inspector compares YAML with the Go types that it will be decoded into.
type inspector struct {
	layout
	// starts has the line of the first document of each kind and name.
	starts   map[[2]string]int
	findings Findings
	// patch allows "$patch" directives, repeated documents and JSON patches.
	patch bool
}

// inspect returns the line of every field, and what is wrong with the shape of
// the text or will not be applied.
func inspect(text []byte, patch bool) (layout, Findings) {
	in := inspector{
		layout: layout{lines: fieldLines{}, spaces: findSpecialSpaces(text), unapplied: map[string]bool{}},
		starts: map[[2]string]int{}, patch: patch,
	}
	roots, err := in.size.parse(text)
	if problem, ok := errors.AsType[SyntaxError](err); ok {
		in.findings.Add(Finding{Refusal: true, Line: problem.Line, Message: problem.Message})
	}
	for _, root := range roots {
		in.root(resolve(root))
	}
	if space, found := in.spaces.misplaced(roots, false); found {
		// The space changes the shape of the text, so the other findings would mislead.
		return in.layout, Findings{in.spaces.refusal(space)}
	}
	in.findings.Add(in.clientWarnings()...)
	for i, finding := range in.findings {
		in.findings[i] = in.spaces.annotate(finding)
	}
	return in.layout, in.findings
}

func (in *inspector) refuse(field string, node *yaml.Node, format string, args ...any) {
	in.findings.Add(Finding{Refusal: true, Field: field, Line: node.Line, Message: fmt.Sprintf(format, args...)})
}

func (in *inspector) root(root *yaml.Node) {
	if root.Kind == yaml.SequenceNode && in.patch {
		// A JSON patch, which has no fields to check.
		return
	}
	if root.Kind != yaml.MappingNode {
		in.refuse("", root, "a document of a machine config is a mapping of keys to values, and this is %s", describeNode(root))
		return
	}
	if isResource(root) {
		in.refuse("", root, "this is a resource as 'talosctl get' prints it; the config itself is what \"talosctl get mc v1alpha1 -o jsonpath='{.spec}'\" prints")
		return
	}
	kind := scalarAt(root, "kind")
	in.begin(document{kind: kind, name: scalarAt(root, "name"), line: root.Line, root: root, fieldLines: fieldLines{}, blank: map[string]bool{}})
	if kind == "" {
		in.value("", root, reflect.TypeFor[v1alpha1.Config]())
		return
	}

	typ, version := documentType(kind), scalarAt(root, "apiVersion")
	switch {
	case typ == nil && strings.HasPrefix(version, "v1alpha"):
		in.refuse(kind, root, "a machine config has no such kind of document%s", ifNewer)
	case typ == nil:
		in.refuse(kind, root, "a machine config has no such kind of document; Kubernetes objects go in cluster.inlineManifests")
	case version == "":
		in.refuse(kind+".apiVersion", root, "must be v1alpha1")
	case version != "v1alpha1":
		in.refuse(kind+".apiVersion", root, "must be v1alpha1%s", ifNewer)
	default:
		in.field(kind, root, root, typ)
	}
}

// begin records the start of a document. A config, unlike a patch, may have only one
// of each kind and name.
func (in *inspector) begin(doc document) {
	id := [2]string{doc.kind, doc.name}
	if line, repeated := in.starts[id]; !repeated {
		in.starts[id] = doc.line
	} else if !in.patch {
		field := cmp.Or(doc.kind, "the main document")
		in.findings.Add(Finding{
			Refusal: true, Field: field, Line: doc.line, OtherField: field, OtherLine: line,
			Message: "a config has this document only once; join the two, or apply one to the other as a patch",
		})
	}
	in.documents = append(in.documents, doc)
}

// recordLine notes the line of a field of the current document.
func (in *inspector) recordLine(path string, line int) {
	in.documents[len(in.documents)-1].fieldLines[path] = line
	if _, seen := in.lines[path]; !seen {
		in.lines[path] = line
	}
}

// field checks a named value, and says so if Thole will not apply it.
func (in *inspector) field(path string, key, value *yaml.Node, typ reflect.Type) {
	in.recordLine(path, key.Line)
	if finding, ok := unappliedFinding(path, key.Line, value); ok {
		in.findings.Add(finding)
		if finding.valueDigest != "" {
			in.unapplied[finding.valueDigest] = true
		}
	}
	if talos := addedIn(path); talos > oldestTalos {
		in.recent = append(in.recent, recentUse{field: path, line: key.Line, what: "this", talos: talos})
	}
	in.documents[len(in.documents)-1].blank[path] = value.Kind == yaml.ScalarNode && (isNull(value) || value.Value == "")
	in.value(path, value, typ)
}

func (in *inspector) value(path string, node *yaml.Node, typ reflect.Type) {
	node = resolve(node)
	for typ.Kind() == reflect.Pointer {
		typ = typ.Elem()
	}
	switch {
	case isNull(node), in.patch && scalarAt(node, "$patch") != "":
	case typ == reflect.TypeFor[v1alpha1.ArgValue]() && node.Kind == yaml.SequenceNode && decodes(node, typ):
		in.recent = append(in.recent, recentUse{field: path, line: node.Line, what: "a list of values", talos: 13})
	case typ.Kind() == reflect.Struct && !decodesItself(typ) && node.Kind == yaml.MappingNode:
		fields := yamlFields(typ)
		in.entries(path, node, func(name string, key, value *yaml.Node) {
			switch fieldType, ok := fields[key.Value]; {
			case ok:
				in.field(name, key, value, fieldType)
			case isHostField(name):
				in.field(name, key, value, reflect.TypeFor[any]())
			default:
				in.refuse(name, key, "there is no such field%s", cmp.Or(suggest(key.Value, fields), ifNewer))
			}
		})
	case typ.Kind() == reflect.Map && !decodesItself(typ) && node.Kind == yaml.MappingNode:
		in.entries(path, node, func(name string, key, value *yaml.Node) {
			in.recordLine(name, key.Line)
			in.value(name, value, typ.Elem())
		})
	case typ.Kind() == reflect.Slice && node.Kind == yaml.SequenceNode:
		for i, item := range node.Content {
			name := fmt.Sprintf("%s[%d]", path, i)
			in.recordLine(name, item.Line)
			if isNull(resolve(item)) {
				in.refuse(name, item, "this list item is empty; remove its dash")
			}
			in.value(name, item, typ.Elem())
		}
	case !decodes(node, typ):
		in.refuse(path, node, "must be %s, and is %s", describeType(typ), describeNode(node))
	case typ == reflect.TypeFor[v1alpha1.Unstructured]():
		in.entries(path, node, func(name string, key, _ *yaml.Node) { in.recordLine(name, key.Line) })
	}
}

// entries visits the keys of a mapping, with those that "<<" merges into it.
func (in *inspector) entries(path string, node *yaml.Node, visit func(name string, key, value *yaml.Node)) {
	seen := map[string]int{}
	for i := 0; i+1 < len(node.Content); i += 2 {
		key, value := resolve(node.Content[i]), resolve(node.Content[i+1])
		name := strings.TrimPrefix(path+"."+key.Value, ".")
		switch line, repeated := seen[key.Value]; {
		case repeated:
			in.refuse(name, key, "is already set on line %d", line)
		case key.ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
			for _, item := range value.Content {
				in.entries(path, resolve(item), visit)
			}
		case key.ShortTag() == "!!merge":
			in.entries(path, value, visit)
		default:
			visit(name, key, value)
		}
		seen[key.Value] = key.Line
	}
}

// valueAt returns the value of a key, or nil if there is none.
func valueAt(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; mapping.Kind == yaml.MappingNode && i+1 < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return resolve(mapping.Content[i+1])
		}
	}
	return nil
}

func scalarAt(mapping *yaml.Node, key string) string { return orZero(valueAt(mapping, key)).Value }

// isSet reports whether a value is anything but null, false or empty.
func isSet(node *yaml.Node) bool {
	node = resolve(node)
	if node.Kind == yaml.ScalarNode {
		return !isNull(node) && node.Value != "" && node.Value != "false"
	}
	return len(node.Content) > 0
}
