package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/go-multierror"
	talos "github.com/siderolabs/talos/pkg/machinery/config"
)

// validationMode tells machinery that the node needs no install disk and is not a container.
type validationMode struct{}

func (validationMode) String() string        { return "thole" }
func (validationMode) RequiresInstall() bool { return false }
func (validationMode) InContainer() bool     { return false }

// panicMessage is reported when machinery panics: its accessors assume fields that its
// validation does not demand, and it cannot copy keys that are not text, or dates.
const panicMessage = "it lacks a required part, or has a key or a date that needs quotes"

// validationErrors returns the messages with which machinery refuses a config.
func validationErrors(provider talos.Provider) (messages []string) {
	defer func() {
		if recover() != nil {
			messages = []string{panicMessage}
		}
	}()
	_, err := provider.Validate(validationMode{})
	return flatten(err)
}

// readPanics returns panicMessage if reading the config into a Model panics.
func (c *Config) readPanics(provider talos.Provider) (messages []string) {
	defer func() {
		if recover() != nil {
			messages = []string{panicMessage}
		}
	}()
	if requireSections(provider, new(Findings)) {
		_, _ = provider.Validate(validationMode{}) // Only a panic is of interest.
		c.readModel(provider, new(Findings))
	}
	return nil
}

// explain turns the messages of a check into refusals with field, line and remedy.
// Machinery's messages name no field, or do so in no fixed format.
func (c *Config) explain(check func(talos.Provider) []string, findings *Findings) {
	for _, traced := range traceMessages(c.Provider, c.layout, check) {
		findings.Add(traced.finding())
	}
}

func (f tracedMessage) finding() Finding {
	finding := Finding{Refusal: true, Field: fieldIn(f.message)}
	remedy := "correct it, or remove it"
	switch {
	case len(f.causes) == 0:
		remedy = "set it as 'talosctl gen config' does"
	case len(f.causes) == 1 && finding.Field != "" && !strings.HasPrefix(f.causes[0].field, finding.Field) && !strings.HasPrefix(finding.Field, f.causes[0].field):
		// The message names what is missing, and the cause is what needs it.
		finding.OtherField, finding.OtherLine = f.causes[0].field, f.causes[0].line
		remedy = "set the first, or remove the second"
	default:
		first, last := f.causes[0], f.causes[len(f.causes)-1]
		finding.Field, finding.Line = first.field, first.line
		switch {
		case first.kind != last.kind:
			finding.OtherField, finding.OtherLine = last.field, last.line
			remedy = fmt.Sprintf("remove %s; or, to keep its value, remove the %s document, as the patch '%s' does", first.field, last.kind, last.deletion())
		case len(f.causes) > 1:
			finding.OtherField, finding.OtherLine = last.field, last.line
			remedy = "correct or remove one of the two"
		case first.required:
			remedy = "correct it"
		}
	}
	finding.Message = strings.TrimSuffix(f.masked, ".") + "; " + remedy
	return finding
}

// deletion returns the patch that removes the document.
func (d document) deletion() string {
	name := ""
	if d.name != "" {
		name = " name: " + d.name + ","
	}
	return fmt.Sprintf("{apiVersion: v1alpha1, kind: %s,%s $patch: delete}", d.kind, name)
}

var conflictPattern = regexp.MustCompile(`conflicting documents: (\w+)/(\S*) and (\w+)/(\S*)`)

// explainLoad returns the refusal for a text that passed inspect, but that machinery cannot decode.
func (c *Config) explainLoad(err error) Finding {
	match := conflictPattern.FindStringSubmatch(err.Error())
	if match == nil {
		return Finding{Refusal: true, Message: err.Error()}
	}
	return Finding{
		Refusal: true, Message: fmt.Sprintf("both documents describe %q; remove one, or give it another name", match[2]),
		Field: match[1], Line: c.layout.document(match[1], match[2]).line, OtherField: match[3], OtherLine: c.layout.document(match[3], match[4]).line,
	}
}

// flatten splits machinery's nested error lists into their messages.
func flatten(err error) []string {
	if err == nil {
		return nil
	}
	var messages []string
	if list, ok := errors.AsType[*multierror.Error](err); ok {
		for _, item := range list.Errors {
			messages = append(messages, flatten(item)...)
		}
		return messages
	}
	return slices.DeleteFunc(strings.Split(err.Error(), "\n"), func(line string) bool { return strings.TrimSpace(line) == "" })
}

var fieldPattern = regexp.MustCompile(`\.((?:machine|cluster)(?:\.\w+)+)`)

// fieldIn returns the field that one of machinery's messages names, if any.
func fieldIn(message string) string {
	if match := fieldPattern.FindStringSubmatch(message); match != nil {
		return match[1]
	}
	return ""
}
