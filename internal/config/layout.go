package config

import (
	"slices"
	"strings"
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
}

// document is one YAML document. The main one has no kind.
type document struct {
	kind, name string
	line       int
	fieldLines
}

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
	for ; field != ""; field = field[:max(strings.LastIndexAny(field, ".["), 0)] {
		if line := l[field]; line != 0 {
			return line
		}
	}
	return 0
}
