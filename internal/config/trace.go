package config

import (
	"cmp"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	talos "github.com/siderolabs/talos/pkg/machinery/config"
	accessors "github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/container"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
)

// A tracedMessage is one error message of a validation, and the fields that cause it.
type tracedMessage struct {
	message string
	// masked is the message without the secrets that it quotes.
	masked string
	// causes has those of the main document first.
	causes []cause
}

// A cause is a field whose removal makes a message go away.
type cause struct {
	document
	field string
	line  int
	// required is true if removing the field brings a new message.
	required bool
}

// searchEffort limits a search: the number of checks times the number of fields in the
// config. A search that reaches the limit names the enclosing field.
const searchEffort = 1_000_000

// traceMessages finds the fields that a check's messages are about, by leaving out one
// field at a time and checking again. That needs no knowledge of the messages, so
// it works with later versions of machinery too.
func traceMessages(provider talos.Provider, where layout, check func(talos.Provider) []string) []tracedMessage {
	s := search{check: check, checksLeft: searchEffort / (len(where.lines) + 1), traced: map[string]*tracedMessage{}}
	// The documents are changed in place, and put back.
	s.documents = provider.Documents()
	messages := check(provider)
	for _, message := range messages {
		s.traced[message] = &tracedMessage{message: message, masked: message}
	}
	messages = slices.Compact(messages[:min(len(messages), maxFindings)])

	for i, doc := range s.documents {
		if _, main := doc.(*v1alpha1.Config); main {
			s.current = where.document("", "")
			s.descend("", reflect.ValueOf(doc), messages)
			continue
		}
		name := ""
		if named, ok := doc.(accessors.NamedDocument); ok {
			name = named.Name()
		}
		s.current = where.document(doc.Kind(), name)
		all := s.documents
		s.try(doc.Kind(), reflect.ValueOf(doc), messages,
			func() { s.documents = slices.Delete(slices.Clone(all), i, i+1) }, func() { s.documents = all })
	}

	var traced []tracedMessage
	for _, message := range messages {
		found := *s.traced[message]
		// What can simply be removed is a likelier cause than what the rest of the config needs.
		if optional := slices.DeleteFunc(slices.Clone(found.causes), func(c cause) bool { return c.required }); len(optional) > 0 {
			found.causes = optional
		} else if len(found.causes) > 1 {
			// Removing a whole section ends validation early, which hides the message too.
			// The deepest field is the real cause.
			found.causes = []cause{slices.MaxFunc(found.causes, func(a, b cause) int { return strings.Count(a.field, ".") - strings.Count(b.field, ".") })}
		}
		traced = append(traced, found)
	}
	return traced
}

type search struct {
	check      func(talos.Provider) []string
	checksLeft int
	documents  []accessors.Document
	current    document
	traced     map[string]*tracedMessage
}

// try checks the config without one field. The field becomes the cause of each message
// that goes away, unless a field inside it is found to be the cause.
func (s *search) try(field string, value reflect.Value, messages []string, remove, restore func()) {
	if s.checksLeft--; s.checksLeft < 0 {
		return
	}
	remove()
	left, ok := s.recheck()
	restore()
	gone := slices.DeleteFunc(slices.Clone(messages), func(message string) bool { return slices.Contains(left, message) })
	required := slices.ContainsFunc(left, func(message string) bool { return s.traced[message] == nil })
	if !ok {
		// Without the field there is no config to check, but the cause may still be inside it.
		s.descend(field, value, messages)
		return
	}
	if len(gone) == 0 {
		return
	}

	before := map[string]int{}
	for _, message := range gone {
		before[message] = len(s.traced[message].causes)
	}
	s.descend(field, value, gone)
	for _, message := range gone {
		found := s.traced[message]
		if len(found.causes) == before[message] {
			found.causes = append(found.causes, cause{document: s.current, field: field, line: s.current.lineOf(field), required: required})
		}
		if value.Kind() == reflect.String && secretField.MatchString(field) {
			found.masked = strings.ReplaceAll(found.masked, value.String(), "<secret>")
		}
	}
}

var secretField = regexp.MustCompile(`(?i)(key|secret|token|password|passphrase)$`)

// recheck runs the check on the changed documents. It returns false if they no longer form a config.
func (s *search) recheck() ([]string, bool) {
	provider, err := container.NewReadonly(nil, s.documents...)
	if err != nil {
		return nil, false
	}
	return s.check(provider), true
}

// descend tries each field, entry or item of a value.
func (s *search) descend(path string, value reflect.Value, messages []string) {
	for value.Kind() == reflect.Pointer || value.Kind() == reflect.Interface {
		value = value.Elem()
	}
	switch {
	case !value.IsValid():
	case value.Type() == reflect.TypeFor[v1alpha1.Unstructured]():
		s.descend(path, value.Field(0), messages)
	case value.Kind() == reflect.Struct && !decodesItself(value.Type()):
		s.descendStruct(path, value, messages)
	case value.Kind() == reflect.Map && value.Type().Key().Kind() == reflect.String:
		for _, key := range slices.SortedFunc(value.Seq(), func(a, b reflect.Value) int { return cmp.Compare(a.String(), b.String()) }) {
			entry := value.MapIndex(key)
			s.try(path+"."+key.String(), entry, messages,
				func() { value.SetMapIndex(key, reflect.Value{}) }, func() { value.SetMapIndex(key, entry) })
		}
	case value.Kind() == reflect.Slice && value.CanSet() && value.Type().Elem().Kind() != reflect.Uint8:
		whole := value.Slice(0, value.Len())
		for i := range whole.Len() {
			s.try(fmt.Sprintf("%s[%d]", path, i), whole.Index(i), messages,
				func() { value.Set(reflect.AppendSlice(whole.Slice3(0, i, i), whole.Slice(i+1, whole.Len()))) }, func() { value.Set(whole) })
		}
	}
}

func (s *search) descendStruct(path string, value reflect.Value, messages []string) {
	for field, inner := range value.Fields() {
		name, inline := yamlName(field)
		switch {
		case name == "" || !inner.CanSet() || inner.IsZero() || name == "kind" || name == "apiVersion":
		case inline:
			s.descend(path, inner, messages)
		default:
			kept := reflect.New(inner.Type()).Elem()
			kept.Set(inner)
			s.try(strings.TrimPrefix(path+"."+name, "."), inner, messages, inner.SetZero, func() { inner.Set(kept) })
		}
	}
}
