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

// A fault is one message of a check, and the fields that it is about.
type fault struct {
	message string
	// shown is the message without the secrets that it quotes.
	shown string
	// causes has those of the main document first.
	causes []cause
}

// A cause is a field without which the check does not give the message.
type cause struct {
	document
	field string
	line  int
	// required is true if the check gives another message without the field.
	required bool
}

// searchEffort bounds the checks of a search, times the fields of the config. Where
// it runs out, the enclosing field is named.
const searchEffort = 1_000_000

// findFaults finds the fields that a check's messages are about, by leaving out one
// field at a time and checking again. That needs no knowledge of the messages, so
// it holds for those of a later machinery too.
func findFaults(provider talos.Provider, where layout, check func(talos.Provider) []string) []fault {
	s := search{check: check, checksLeft: searchEffort / (len(where.lines) + 1), faults: map[string]*fault{}}
	// The documents are changed in place, and put back.
	s.documents = provider.Documents()
	messages := check(provider)
	for _, message := range messages {
		s.faults[message] = &fault{message: message, shown: message}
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

	var faults []fault
	for _, message := range messages {
		found := *s.faults[message]
		// What can simply be removed is a likelier cause than what the rest of the config needs.
		if optional := slices.DeleteFunc(slices.Clone(found.causes), func(c cause) bool { return c.required }); len(optional) > 0 {
			found.causes = optional
		} else if len(found.causes) > 1 {
			// Without a whole section, checks end before they come to the message.
			found.causes = []cause{slices.MaxFunc(found.causes, func(a, b cause) int { return strings.Count(a.field, ".") - strings.Count(b.field, ".") })}
		}
		faults = append(faults, found)
	}
	return faults
}

type search struct {
	check      func(talos.Provider) []string
	checksLeft int
	documents  []accessors.Document
	current    document
	faults     map[string]*fault
}

// try leaves a field out. Of the messages that go with it, it is the cause of those
// that no field inside it is.
func (s *search) try(field string, value reflect.Value, messages []string, remove, restore func()) {
	if s.checksLeft--; s.checksLeft < 0 {
		return
	}
	remove()
	left, ok := s.recheck()
	restore()
	gone := slices.DeleteFunc(slices.Clone(messages), func(message string) bool { return slices.Contains(left, message) })
	required := slices.ContainsFunc(left, func(message string) bool { return s.faults[message] == nil })
	if !ok {
		// The field is needed for any check, and the cause may still be inside it.
		s.descend(field, value, messages)
		return
	}
	if len(gone) == 0 {
		return
	}

	before := map[string]int{}
	for _, message := range gone {
		before[message] = len(s.faults[message].causes)
	}
	s.descend(field, value, gone)
	for _, message := range gone {
		found := s.faults[message]
		if len(found.causes) == before[message] {
			found.causes = append(found.causes, cause{document: s.current, field: field, line: s.current.lineOf(field), required: required})
		}
		if value.Kind() == reflect.String && secretField.MatchString(field) {
			found.shown = strings.ReplaceAll(found.shown, value.String(), "<secret>")
		}
	}
}

var secretField = regexp.MustCompile(`(?i)(key|secret|token|password|passphrase)$`)

// recheck returns false if the documents as they are now are no config.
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
