package config

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"sort"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"
)

// Text copied from a web page or a word processor has spaces, above all the no-break
// space, that look plain but are ordinary characters to YAML. Depending on where one
// stands, parsing fails or the character becomes part of a key or a value.

const zeroWidthSpace = '\u200b'

func isSpecialSpace(r rune) bool {
	return r > unicode.MaxASCII && (unicode.Is(unicode.Zs, r) || r == zeroWidthSpace)
}

// specialSpaces has the first special space of each line that has one, in order of line.
type specialSpaces []specialSpace

type specialSpace struct {
	line int
	char rune
}

func findSpecialSpaces(text []byte) specialSpaces {
	var found specialSpaces
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if i := bytes.IndexFunc(line, isSpecialSpace); i >= 0 {
			found = append(found, specialSpace{line: number, char: bytes.Runes(line[i:])[0]})
		}
	}
	return found
}

// from returns the first special space on a line or after it.
func (s specialSpaces) from(line int) (specialSpace, bool) {
	i, _ := slices.BinarySearchFunc(s, line, func(space specialSpace, line int) int { return space.line - line })
	if i == len(s) {
		return specialSpace{}, false
	}
	return s[i], true
}

func (s specialSpace) String() string {
	name := "a typographic space"
	switch s.char {
	case '\u00a0', '\u2007', '\u202f':
		name = "a no-break space"
	case zeroWidthSpace:
		name = "a zero-width space"
	}
	return fmt.Sprintf("%s (%U)", name, s.char)
}

func (s specialSpace) syntaxError() SyntaxError {
	return SyntaxError{Line: s.line, Message: fmt.Sprintf("has %s, as text from web pages does; YAML takes plain spaces only", s)}
}

// spaceBehindError returns the special space that made parsing fail with err, if one did.
// The parser may notice many lines later, so this searches for the first line whose
// repair changes the error.
func spaceBehindError(text []byte, err error) (specialSpace, bool) {
	spaces := findSpecialSpaces(text)
	if len(spaces) == 0 {
		return specialSpace{}, false
	}
	lines := bytes.SplitAfter(text, []byte("\n"))
	i := sort.Search(len(spaces), func(i int) bool {
		end := spaces[i].line
		repaired := append(bytes.Map(toPlainSpace, bytes.Join(lines[:end], nil)), bytes.Join(lines[end:], nil)...)
		return errorWithoutColumns(firstParseError(repaired)) != errorWithoutColumns(err)
	})
	if i == len(spaces) {
		return specialSpace{}, false
	}
	return spaces[i], true
}

func toPlainSpace(r rune) rune {
	switch {
	case r == zeroWidthSpace:
		return -1
	case isSpecialSpace(r):
		return ' '
	default:
		return r
	}
}

// firstParseError returns io.EOF for valid YAML.
func firstParseError(text []byte) error {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		if err := decoder.Decode(new(yaml.Node)); err != nil {
			return err
		}
	}
}

var columnPattern = regexp.MustCompile(`column \d+`)

func errorWithoutColumns(err error) string { return columnPattern.ReplaceAllString(err.Error(), "") }

// These match an unquoted scalar whose special space, shown as NUL, stands for YAML's own.
var (
	// spaceAroundValue is a space before or after a value, or before its comment.
	spaceAroundValue = regexp.MustCompile(`^\x00|\x00$|\x00#`)
	// spaceAfterIndicator is one after the colon of a key, or the dash of a list item.
	spaceAfterIndicator = regexp.MustCompile(`:\x00|^-\x00`)
)

// misplaced returns the first special space in valid YAML that was meant as a plain one.
// Those in quotes, block scalars, comments and the middle of a value are the author's.
func (s specialSpaces) misplaced(nodes []*yaml.Node, inMapping bool) (specialSpace, bool) {
	if len(s) == 0 {
		return specialSpace{}, false
	}
	for i, node := range nodes {
		if space, found := s.misplaced(node.Content, node.Kind == yaml.MappingNode); found {
			return space, true
		}
		if node.Kind != yaml.ScalarNode || node.Style != 0 || !strings.ContainsFunc(node.Value, isSpecialSpace) {
			continue
		}
		marked := strings.Map(func(r rune) rune {
			if isSpecialSpace(r) {
				return 0
			}
			return r
		}, node.Value)
		isKey := inMapping && i%2 == 0
		// No block mapping or list can start on the line of its key, so a colon or dash there is text.
		besideKey := inMapping && !isKey && nodes[i-1].Line == node.Line
		if isKey || spaceAroundValue.MatchString(marked) || !besideKey && spaceAfterIndicator.MatchString(marked) {
			return s.from(node.Line)
		}
	}
	return specialSpace{}, false
}

// CheckSpaces returns a SyntaxError for valid YAML in which a no-break space, or the
// like, has become part of a key or value. ParseYAML reports those that break the syntax.
func CheckSpaces(text []byte) error {
	spaces := findSpecialSpaces(text)
	if len(spaces) == 0 {
		return nil
	}
	roots, _ := ParseYAML(text)
	if space, found := spaces.misplaced(roots, false); found {
		return space.syntaxError()
	}
	return nil
}

// refusal is for a misplaced space. A pasted text has many, which one replacement cures.
func (s specialSpaces) refusal(space specialSpace) Finding {
	finding := Finding{Refusal: true, Line: space.line, Message: space.syntaxError().Message}
	if len(s) > 1 {
		finding.Message += fmt.Sprintf("; %d lines in all have such spaces", len(s))
	}
	return finding
}

// annotate mentions a special space on the line of a refusal. In quotes or inside a value
// it is valid YAML, but it may be why the value is refused, and the author cannot see it.
func (s specialSpaces) annotate(finding Finding) Finding {
	space, found := s.from(finding.Line)
	if finding.Refusal && found && space.line == finding.Line && !strings.Contains(finding.Message, space.String()) {
		finding.Message += "; its line has " + space.String()
	}
	return finding
}
