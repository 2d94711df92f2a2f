package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
)

// Limits on YAML, with its aliases expanded.
const (
	maxDepth    = 100
	maxNodes    = 500_000
	maxExpanded = 4 * MaxSize
)

// ParseYAML returns the root of each document that is not empty. It refuses text
// that would take too much memory to decode. The error is a SyntaxError.
func ParseYAML(text []byte) ([]*yaml.Node, error) { return new(yamlSize).parse(text) }

// parse is ParseYAML for one of several texts that share the limits.
func (s *yamlSize) parse(text []byte) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, explainSyntax(text, err)
		}
		if len(document.Content) == 0 || isNull(document.Content[0]) {
			continue
		}
		root := document.Content[0]
		if err := s.add(root, 0); err != nil {
			return nil, SyntaxError{Line: root.Line, Message: err.Error()}
		}
		roots = append(roots, root)
	}
}

// SyntaxError is text that is not YAML, or is over a limit.
type SyntaxError struct {
	Line    int
	Message string
}

func (e SyntaxError) Error() string { return Finding{Line: e.Line, Message: e.Message}.String() }

// yamlSize is the size of YAML with its aliases expanded.
type yamlSize struct{ nodes, bytes int }

func (s *yamlSize) exceeded() bool { return s.nodes > maxNodes || s.bytes > maxExpanded }

func (s *yamlSize) add(node *yaml.Node, depth int) error {
	s.nodes++
	s.bytes += len(node.Value)
	switch {
	case depth > maxDepth:
		return fmt.Errorf("the document is nested more than %d levels deep, or an alias contains itself", maxDepth)
	case s.exceeded():
		return fmt.Errorf("with its aliases expanded, the text has more than %d values or %d MiB", maxNodes, maxExpanded>>20)
	case node.Alias != nil:
		return s.add(node.Alias, depth+1)
	}
	for _, child := range node.Content {
		if err := s.add(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

var (
	linePattern   = regexp.MustCompile(`line (\d+)`)
	anchorPattern = regexp.MustCompile(`anchor '[^']*'`)
)

// explainSyntax words a parser's error, and names the cause where that is hard to see in an editor.
func explainSyntax(text []byte, err error) SyntaxError {
	if space, found := spaceBehindError(text, err); found {
		return space.syntaxError()
	}
	// What looks like an alias may be a password that starts with a star.
	message := anchorPattern.ReplaceAllString(strings.TrimPrefix(err.Error(), "yaml: "), "anchor")
	problem := SyntaxError{Message: "not valid YAML: " + message}
	for _, match := range linePattern.FindAllStringSubmatch(message, -1) {
		problem.Line, _ = strconv.Atoi(match[1])
	}

	lines := strings.Split(string(text), "\n")
	// The parser notices a bad indent on that line or beside it.
	for number := max(problem.Line-1, 1); number <= min(problem.Line+1, len(lines)); number++ {
		switch rest := strings.TrimLeft(lines[number-1], " "); {
		case strings.HasPrefix(rest, "\t"):
			return SyntaxError{Line: number, Message: "indented with a tab; YAML takes spaces only"}
		case strings.HasPrefix(rest, "```"):
			return SyntaxError{Line: number, Message: "is a Markdown fence; remove it"}
		}
	}
	return problem
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }

func resolve(node *yaml.Node) *yaml.Node {
	for node.Alias != nil {
		node = node.Alias
	}
	return node
}
