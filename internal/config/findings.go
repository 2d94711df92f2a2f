package config

import (
	"fmt"
	"slices"
	"strings"
)

// Finding is a refusal or a warning about a config.
type Finding struct {
	// Refusal findings make the config unusable; the others are warnings.
	Refusal bool
	// Field is a path such as cluster.inlineManifests[0].name. Outside the main
	// document it starts with the document's kind.
	Field string
	// Line is zero if it is not known.
	Line int
	// OtherField and OtherLine are the second place, if the finding is about two.
	OtherField string
	OtherLine  int
	Message    string

	// valueDigest identifies a field that is not applied, together with its value.
	valueDigest string
	// generated is true if that value is the one that "talosctl gen config" writes.
	generated bool
}

func (f Finding) String() string {
	where := place(f.Field, f.Line)
	if other := place(f.OtherField, f.OtherLine); other != "" {
		where += " and " + other
	}
	if where == "" {
		return f.Message
	}
	return where + ": " + f.Message
}

func place(field string, line int) string {
	switch {
	case line == 0:
		return field
	case field == "":
		return fmt.Sprintf("line %d", line)
	default:
		return fmt.Sprintf("%s (line %d)", field, line)
	}
}

// Findings are collected, not returned one by one, so that an author sees every
// mistake at once.
type Findings []Finding

// Refuse adds a refusal.
func (f *Findings) Refuse(field, format string, args ...any) {
	f.Add(Finding{Refusal: true, Field: field, Message: fmt.Sprintf(format, args...)})
}

// Warn adds a warning.
func (f *Findings) Warn(field, format string, args ...any) {
	f.Add(Finding{Field: field, Message: fmt.Sprintf(format, args...)})
}

// Add adds the findings that are not there yet.
func (f *Findings) Add(findings ...Finding) {
	for _, finding := range findings {
		if len(*f) >= maxFindings && (!finding.Refusal || f.Err() != nil) {
			return
		}
		if !slices.Contains(*f, finding) {
			*f = append(*f, finding)
		}
	}
}

// maxFindings limits the output for a file that is wrong throughout.
const maxFindings = 200

// Warnings returns the text of each warning. Those that SplitGenerated takes out share the last.
func (f Findings) Warnings() []string {
	rest, note := f.SplitGenerated()
	var warnings []string
	for _, finding := range rest {
		if !finding.Refusal {
			warnings = append(warnings, finding.String())
		}
	}
	if note != "" {
		warnings = append(warnings, note)
	}
	return warnings
}

// WithoutLines returns the findings for a reader who does not have the text.
func (f Findings) WithoutLines() Findings {
	f = slices.Clone(f)
	for i := range f {
		f[i].Line, f[i].OtherLine = 0, 0
	}
	return f
}

// Refusals returns the findings that are refusals.
func (f Findings) Refusals() Findings {
	return slices.DeleteFunc(slices.Clone(f), func(finding Finding) bool { return !finding.Refusal })
}

// Err returns the refusals as a Refused, or nil if there are none.
func (f Findings) Err() error {
	refusals := f.Refusals()
	if len(refusals) == 0 {
		return nil
	}
	return Refused(refusals)
}

// Refused is the error for a config that cannot be used.
type Refused []Finding

func (r Refused) Error() string {
	if len(r) == 1 {
		return "config refused: " + r[0].String()
	}
	var text strings.Builder
	fmt.Fprintf(&text, "config refused for %d reasons:", len(r))
	for _, finding := range r {
		text.WriteString("\n  " + finding.String())
	}
	return text.String()
}
