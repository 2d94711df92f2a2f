package rollout

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/tholepin/thole/internal/config"
)

// namedAtMost keeps a message short when a config changes many fields.
const namedAtMost = 8

// Change is what differs in some parts between two configs.
type Change struct {
	Parts   []Part
	entries entries
	// next is the config that brings the change. Messages name the fields as it does.
	next *config.Config
}

// Subject names the parts, as in "etcd".
func (c Change) Subject() string {
	var names []string
	for _, part := range c.Parts {
		names = append(names, string(part))
	}
	return strings.Join(names, " and ")
}

// String names the parts and what changes in them, and never a value.
func (c Change) String() string { return c.Subject() + " (" + c.names("") + ")" }

// Digest is the same on every node that is given this change.
func (c Change) Digest() string { return c.entries.digest() }

// Refusal is the message for a change whose flags a program refused before it was made.
func (c Change) Refusal(cause string) string {
	return fmt.Sprintf("%s refused a change to %s, and keeps running as it was: %s", c.Subject(), c.names(cause), cause)
}

// Rollback is the message for a change that was made, and rolled back.
func (c Change) Rollback(cause string) string {
	return fmt.Sprintf("%s was rolled back after a change to %s: %s", c.Subject(), c.names(cause), cause)
}

// names lists what changes, or only the items that a cause mentions if it mentions any.
func (c Change) names(cause string) string {
	names := slices.Sorted(maps.Keys(c.entries))
	if mentioned := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !mentions(cause, name) }); len(mentioned) > 0 {
		names = mentioned
	}
	for i, name := range names {
		names[i] = c.next.AsWritten(name)
	}
	switch {
	case len(names) == 0:
		return "its configuration"
	case len(names) > namedAtMost:
		return fmt.Sprintf("%s and %d more", strings.Join(names[:namedAtMost], ", "), len(names)-namedAtMost)
	default:
		return strings.Join(names, ", ")
	}
}

// mentions ignores case and punctuation, as a program may call --max-pods MaxPods. A short
// name, such as "image", is a common word and proves nothing.
func mentions(cause, name string) bool {
	const shortest = 7
	letters := func(text string) string {
		return strings.Map(func(r rune) rune {
			if unicode.IsLetter(r) || unicode.IsDigit(r) {
				return unicode.ToLower(r)
			}
			return -1
		}, text)
	}
	if strings.HasPrefix(name, "--") && slices.Contains(strings.FieldsFunc(cause, func(r rune) bool { return strings.ContainsRune(" \"'=:,", r) }), name) {
		return true
	}
	if !strings.HasPrefix(name, "/") {
		name = name[strings.LastIndex(name, ".")+1:]
	}
	return len(letters(name)) >= shortest && strings.Contains(letters(cause), letters(name))
}
