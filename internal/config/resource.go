package config

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	configres "github.com/siderolabs/talos/pkg/machinery/resources/config"
	"go.yaml.in/yaml/v4"
)

// Source is the text of a machine config, as taken out of a file.
type Source struct {
	Text []byte
	// SameLines is true if each line of Text has the number that it has in the file.
	SameLines bool
}

// Unwrap takes the machine config out of what "talosctl get mc -o yaml" prints. It returns
// any other file as it is, even a malformed one, for Load to report on.
//
// talosctl prints a resource for each node and ID. They must all have the same config.
func Unwrap(data []byte) (Source, error) {
	resources := resourcesIn(data)
	if len(resources) == 0 {
		return Source{Text: data, SameLines: true}, nil
	}
	var configs []printedConfig
	for _, root := range resources {
		printed, err := readResource(root)
		if err != nil {
			return Source{}, fmt.Errorf("line %d: %w", root.Line, err)
		}
		configs = append(configs, printed)
	}
	first := configs[0]
	for _, other := range configs[1:] {
		if !bytes.Equal(bytes.TrimSpace(first.Text), bytes.TrimSpace(other.Text)) {
			return Source{}, ambiguity(first, other)
		}
	}
	return first.Source, nil
}

// resourcesIn returns all documents of a file if any of them is a resource.
func resourcesIn(data []byte) []*yaml.Node {
	text, err := Normalize(data)
	if err != nil {
		return nil
	}
	if roots, _ := ParseYAML(text); slices.ContainsFunc(roots, isResource) {
		return roots
	}
	return nil
}

// isResource tells a Talos resource from a document of a config, and from a Kubernetes object.
func isResource(root *yaml.Node) bool {
	metadata := valueAt(root, "metadata")
	return metadata != nil && valueAt(root, "kind") == nil && scalarAt(metadata, "type") != "" && scalarAt(metadata, "id") != ""
}

// printedConfig is one MachineConfig resource.
type printedConfig struct {
	Source
	node, id string
	line     int
}

func readResource(root *yaml.Node) (printedConfig, error) {
	if !isResource(root) {
		return printedConfig{}, errMixedDocuments
	}
	metadata, spec := valueAt(root, "metadata"), valueAt(root, "spec")
	printed := printedConfig{node: scalarAt(root, "node"), id: scalarAt(metadata, "id"), line: root.Line}
	var err error
	switch typ := scalarAt(metadata, "type"); {
	case typ != configres.MachineConfigType:
		err = fmt.Errorf("this is a resource of type %s, not a machine config; use 'talosctl get mc %s -o yaml'", typ, configres.ActiveID)
	case spec == nil || !isSet(spec) || spec.Kind == yaml.SequenceNode:
		err = errNoSpec
	case spec.Kind == yaml.MappingNode:
		// Older versions of Talos print the config as YAML, not as a string.
		printed.Text, err = yaml.Marshal(spec)
	case spec.Style == yaml.LiteralStyle:
		// Blank lines in place of the resource's header keep the file's line numbers.
		printed.Source = Source{Text: []byte(strings.Repeat("\n", spec.Line) + spec.Value), SameLines: true}
	default:
		printed.Text = []byte(spec.Value)
	}
	return printed, err
}

var (
	errMixedDocuments = errors.New("this document stands beside the output of 'talosctl get'; put it inside the spec, or give it as a patch")
	errNoSpec         = errors.New("this resource has no config in its spec")
)

// ambiguity says how to get only one of two different configs.
func ambiguity(a, b printedConfig) error {
	switch {
	case a.node != b.node:
		return fmt.Errorf("there are different configs of several nodes, %s (line %d) and %s (line %d); get one with 'talosctl --nodes NODE get mc %s -o yaml'",
			a.node, a.line, b.node, b.line, configres.ActiveID)
	case a.id != b.id:
		return fmt.Errorf("the configs %s (line %d) and %s (line %d) differ, as they do while a change is staged or tried; "+
			"get the running one with 'talosctl get mc %s -o yaml', or that of the next boot with 'talosctl get mc %s -o yaml'",
			a.id, a.line, b.id, b.line, configres.ActiveID, configres.PersistentID)
	default:
		return fmt.Errorf("there are different versions of the config %s, on lines %d and %d; keep one", a.id, a.line, b.line)
	}
}
