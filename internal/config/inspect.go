package config

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"go.yaml.in/yaml/v4"
)

// inspector compares YAML with the Go types that machinery will decode it into.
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
	in.begin(document{kind: kind, name: scalarAt(root, "name"), line: root.Line, fieldLines: fieldLines{}})
	if kind == "" {
		in.value("", root, reflect.TypeFor[v1alpha1.Config]())
		return
	}

	typ := documentType(kind)
	switch {
	case typ == nil && newerKinds.MatchString(kind):
		in.refuse(kind, root, "this kind of document is from Talos 1.14 or later; generate the config with --talos-version v1.13")
	case typ == nil:
		in.refuse(kind, root, "a machine config has no such kind of document; Kubernetes objects go in cluster.inlineManifests")
	case scalarAt(root, "apiVersion") != "v1alpha1":
		in.refuse(kind+".apiVersion", root, "must be v1alpha1")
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

var newerKinds = regexp.MustCompile(`^(Kube\w+|Discovery(Service|Identity)|Sysctl|Sysfs|KernelModule|EtcFile|CRI\w+)Config$`)

// documentType returns the Go type of a kind of document, or nil. Machinery's registry is
// private, so it decodes an empty document of that kind.
func documentType(kind string) reflect.Type {
	probe, err := yaml.Marshal(map[string]string{"apiVersion": "v1alpha1", "kind": kind})
	if err != nil {
		return nil
	}
	provider, err := configloader.NewFromBytes(probe)
	if err != nil {
		return nil
	}
	return reflect.TypeOf(provider.Documents()[0])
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
	if slices.Contains(newerThanClient, path) {
		in.findings.Add(Finding{Field: path, Line: key.Line, Message: "this " + tooNew})
	}
	in.value(path, value, typ)
}

const tooNew = "is newer than Talos 1.12: with talosctl 1.12, 'patch', 'edit', 'upgrade-k8s' and 'rotate-ca' will fail on this node"

var newerThanClient = []string{
	"KubeSpanConfig", "EnvironmentConfig", "ImageVerificationConfig", "TCPProbeConfig", "VRFConfig", "RoutingRuleConfig",
	"BlackholeRouteConfig", "ExternalVolumeConfig", "cluster.network.cni.flannel.kubeNetworkPoliciesEnabled",
}

func (in *inspector) value(path string, node *yaml.Node, typ reflect.Type) {
	node = resolve(node)
	for typ.Kind() == reflect.Pointer {
		typ = typ.Elem()
	}
	switch {
	case isNull(node), in.patch && scalarAt(node, "$patch") != "":
	case typ == reflect.TypeFor[v1alpha1.ArgValue]() && node.Kind == yaml.SequenceNode && decodes(node, typ):
		in.findings.Add(Finding{Field: path, Line: node.Line, Message: "a list of values " + tooNew})
	case typ.Kind() == reflect.Struct && !decodesItself(typ) && node.Kind == yaml.MappingNode:
		fields := yamlFields(typ)
		in.entries(path, node, func(name string, key, value *yaml.Node) {
			if fieldType, ok := fields[key.Value]; ok {
				in.field(name, key, value, fieldType)
			} else {
				in.refuse(name, key, "there is no such field%s", suggest(key.Value, fields))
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
