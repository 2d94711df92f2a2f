package clusterfile

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/tholepin/thole/internal/config"
)

// This file checks the shape of YAML values. The decoder's own errors would name Go types.

// keys has the function that reads each key of a mapping.
type keys map[string]func(field string, value *yaml.Node)

func join(path, key string) string { return strings.TrimPrefix(path+"."+key, ".") }

// mapping reads the keys that have a value, and returns those values. It returns nil for any other shape.
func (r *reader) mapping(path string, node *yaml.Node, known keys) map[string]*yaml.Node {
	if node = config.Expand(node); node.Kind != yaml.MappingNode {
		r.refuse(path, node, "must be a mapping with the keys %s", strings.Join(slices.Sorted(maps.Keys(known)), ", "))
		return nil
	}
	given := map[string]*yaml.Node{}
	for entry := range slices.Chunk(node.Content, 2) {
		key, value := entry[0], entry[1]
		switch field, read := join(path, key.Value), known[key.Value]; {
		case read == nil:
			r.refuse(field, key, "there is no such key; there are %s", strings.Join(slices.Sorted(maps.Keys(known)), ", "))
		case given[key.Value] != nil:
			r.refuse(field, key, "is already set on line %d", given[key.Value].Line)
		case value.ShortTag() != "!!null":
			given[key.Value] = value
			read(field, value)
		}
	}
	return given
}

func (r *reader) require(path string, node *yaml.Node, given map[string]*yaml.Node, names ...string) {
	for _, name := range names {
		if given[name] == nil {
			r.refuse(join(path, name), node, "is required")
		}
	}
}

func (r *reader) list(path string, node *yaml.Node, read func(field string, item *yaml.Node)) {
	if node.Kind != yaml.SequenceNode {
		r.refuse(path, node, "must be a list")
		return
	}
	for i, item := range node.Content {
		read(fmt.Sprintf("%s[%d]", path, i), item)
	}
}

func (r *reader) text(field string, node *yaml.Node) string {
	if node.Kind != yaml.ScalarNode || node.Value == "" {
		r.refuse(field, node, "must be text")
	}
	return node.Value
}

func (r *reader) matching(field string, node *yaml.Node, pattern *regexp.Regexp, description string) string {
	if !pattern.MatchString(node.Value) {
		r.refuse(field, node, "must be %s", description)
	}
	return node.Value
}

func (r *reader) words(field string, node *yaml.Node) (words []string) {
	r.list(field, node, func(field string, word *yaml.Node) { words = append(words, r.text(field, word)) })
	return words
}

func (r *reader) command(field string, node *yaml.Node) []string {
	words := r.words(field, node)
	if node.Kind == yaml.SequenceNode && words == nil {
		r.refuse(field, node, "needs a program, as in [sops, -d, secrets.sops.yaml]")
	}
	return words
}
