package config

import (
	"iter"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// layout is where things are in a config's text.
type layout struct {
	// lines has the first place of each field, in whichever document.
	lines     fieldLines
	documents []document
	// size is how much of the limits on YAML the text uses.
	size   yamlSize
	spaces specialSpaces
	// unapplied has the valueDigest of each finding that has one.
	unapplied map[string]bool
	recent    []recentUse
}

// document is one YAML document. The main one has no kind.
type document struct {
	kind, name string
	line       int
	root       *yaml.Node
	fieldLines
	// blank has the fields that are written with no value.
	blank map[string]bool
}

// sets reports whether the document gives a field a value.
func (d document) sets(field string) bool { return d.fieldLines[field] != 0 && !d.blank[field] }

// document returns the document of a kind and name, with no lines if the text lacks it.
func (l layout) document(kind, name string) document {
	if i := slices.IndexFunc(l.documents, func(d document) bool { return d.kind == kind && d.name == name }); i >= 0 {
		return l.documents[i]
	}
	return document{kind: kind, name: name}
}

type fieldLines map[string]int

// lineOf returns the line of a field, or of the nearest enclosing one, or zero.
func (l fieldLines) lineOf(field string) int {
	for path := range enclosing(field) {
		if line := l[path]; line != 0 {
			return line
		}
	}
	return 0
}

// enclosing yields a field's path, and then that of each field around it.
func enclosing(field string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for field != "" && yield(field) {
			field = field[:max(strings.LastIndexAny(field, ".["), 0)]
		}
	}
}
