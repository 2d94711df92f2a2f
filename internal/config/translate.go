package config

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
)

// Talos 1.14 has moved most fields of the main document into documents of their own. Each
// such document is translated back into the fields that it replaces, so that one validation
// and one reader serve both forms and any mix of them. Findings about those fields are then
// renamed, to point at what the author wrote.

// newDocument is a document of a kind that Talos 1.14 has added and that Thole applies.
type newDocument interface {
	// translate sets the old fields. What has no old field, the reader takes from the document.
	translate(t *translation)
}

// placedDocument is a newDocument and its place in the text.
type placedDocument struct {
	newDocument
	place document
}

// field returns the path of one of the document's fields, or with "" that of the document.
func (d document) field(name string) string { return strings.TrimSuffix(d.kind+"."+name, ".") }

// origins has, by the path of an old field, the field of a new document that stands for it.
type origins map[string]origin

type origin struct {
	document
	path string
}

// translation writes one document after another into the main one.
type translation struct {
	machine *v1alpha1.MachineConfig
	cluster *v1alpha1.ClusterConfig
	// main is the main document as it was written.
	main    document
	current document
	origins origins

	findings *Findings
}

// translate changes the main document, which must have a machine section.
func translate(all decoded, where layout, findings *Findings) origins {
	t := translation{machine: all.main.MachineConfig, main: where.document("", ""), origins: origins{}, findings: findings}
	for _, doc := range all.added {
		t.cluster, t.current = ensure(&all.main.ClusterConfig), doc.place
		if _, named := yamlFields(documentType(doc.place.kind).Elem())["name"]; named {
			t.require("name", doc.place.name != "")
		}
		doc.translate(&t)
	}
	return t.origins
}

// ensure returns a section, which it first creates if it is missing.
func ensure[T any](section **T) *T {
	if *section == nil {
		*section = new(T)
	}
	return *section
}

func (t *translation) refuse(field, format string, args ...any) {
	t.findings.Add(t.current.finding(true, field, format, args...))
}

// finding returns a finding about a field of this very document. Locate would point at the
// first document of its kind.
func (d document) finding(refusal bool, field, format string, args ...any) Finding {
	return Finding{Refusal: refusal, Field: d.field(field), Line: d.lineOf(d.field(field)), Message: fmt.Sprintf(format, args...)}
}

func (t *translation) require(field string, given bool) {
	if !given {
		t.refuse(field, "is required")
	}
}

// controlPlaneOnly refuses the current document on a worker, and reports whether it may stay.
func (t *translation) controlPlaneOnly() bool {
	allowed := t.machine.Type().IsControlPlane()
	if !allowed {
		t.refuse("", "only a control plane takes this document; remove it from a worker's config")
	}
	return allowed
}

// stands records that a field of the current document, or with "" all of it, stands for an old field.
func (t *translation) stands(field, old string) {
	t.origins[old] = origin{document: t.current, path: t.current.field(field)}
}

// standsForItem is stands for the item at an index of an old list.
func (t *translation) standsForItem(field, list string, index int) string {
	item := fmt.Sprintf("%s[%d]", list, index)
	t.stands(field, item)
	return item
}

// replaces is stands for an old field that must then not be set.
func (t *translation) replaces(field, old string) {
	t.excludes(old)
	t.stands(field, old)
}

// excludes refuses the current document beside an old field.
func (t *translation) excludes(old string) {
	if t.main.sets(old) {
		t.findings.Add(Finding{
			Refusal: true, Field: old, Line: t.main.fieldLines[old], OtherField: t.current.kind, OtherLine: t.current.line,
			Message: fmt.Sprintf("a config has only one of the two; move the values of %s into documents and remove it, or remove the document, as the patch '%s' does",
				old, t.current.deletion()),
		})
	}
}

// overrides is for an old field that Talos ignores beside the current document.
func (t *translation) overrides(field, old string) {
	if t.main.sets(old) {
		t.findings.Add(Finding{Field: old, Line: t.main.fieldLines[old], Message: "has no effect: " + t.current.kind + " takes its place"})
	}
	t.stands(field, old)
}

// HasKubeletDocument reports whether the config has KubeletConfig, beside which machine.kubelet is refused.
func (c *Config) HasKubeletDocument() bool {
	_, found := c.origins["machine.kubelet"]
	return found
}

// origin returns where a document gives an old field, or a part of one.
func (c *Config) origin(old string) (found origin, ok bool) {
	for prefix := range enclosing(old) {
		if found, ok = c.origins[prefix]; ok {
			found.path += strings.TrimPrefix(old, prefix)
			// Where both forms are written, the finding is about the old one, or about both.
			return found, !c.layout.document("", "").sets(prefix)
		}
	}
	return origin{}, false
}

var oldFieldPattern = regexp.MustCompile(`\b(machine|cluster)(\.\w+)+`)

// AsWritten replaces the old fields that a message names by those that stand for them in this config.
func (c *Config) AsWritten(message string) string {
	return oldFieldPattern.ReplaceAllStringFunc(message, func(old string) string {
		if found, ok := c.origin(old); ok {
			return found.path
		}
		return old
	})
}

// rename makes a finding, and the remedy in its message, name the fields that the text has.
func (c *Config) rename(finding Finding) Finding {
	if found, ok := c.origin(finding.Field); ok {
		finding.Field, finding.Line = found.path, found.lineOf(found.path)
	}
	if found, ok := c.origin(finding.OtherField); ok {
		finding.OtherField, finding.OtherLine = found.path, found.lineOf(found.path)
	}
	finding.Message = c.AsWritten(finding.Message)
	return finding
}
