package config

import (
	"slices"

	"go.yaml.in/yaml/v4"
)

// Expand returns a copy of a node in which each alias has its own copy of the value, and each
// "<<" its entries, so that each place can be read or changed by itself.
func Expand(node *yaml.Node) *yaml.Node {
	node = resolve(node)
	clone := &yaml.Node{Kind: node.Kind, Tag: node.Tag, Value: node.Value, Style: node.Style, Line: node.Line}
	if node.Kind != yaml.MappingNode {
		for _, item := range node.Content {
			clone.Content = append(clone.Content, Expand(item))
		}
		return clone
	}
	var merged []*yaml.Node
	for entry := range slices.Chunk(node.Content, 2) {
		switch key, value := Expand(entry[0]), Expand(entry[1]); {
		case key.ShortTag() != "!!merge":
			clone.Content = append(clone.Content, key, value)
		case value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		default:
			merged = append(merged, value)
		}
	}
	for _, source := range merged {
		for entry := range slices.Chunk(source.Content, 2) {
			if source.Kind == yaml.MappingNode && valueAt(clone, entry[0].Value) == nil {
				clone.Content = append(clone.Content, entry...)
			}
		}
	}
	return clone
}

// InPlace returns the text of a patch that is written as a value inside another file.
func InPlace(patch *yaml.Node) []byte {
	text, _ := yaml.Marshal(Expand(patch)) // A node that has been parsed always encodes.
	return text
}
