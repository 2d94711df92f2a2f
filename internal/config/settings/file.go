package settings

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// File is where the agent reads its settings.
const File = "/etc/thole/agent.yaml"

const heading = "# The settings of 'thole agent --help', by the names of its flags.\n# After a change: systemctl restart thole\n"

// Read returns the file's text, which is empty if there is none.
func Read() ([]byte, error) {
	text, err := os.ReadFile(File)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return text, err
}

// Load gives the file's values to the flags that were not given.
func Load(flags *pflag.FlagSet) error {
	text, err := Read()
	if err != nil {
		return err
	}
	return Fill(flags, text)
}

// Fill is like Load, but takes the file's text.
func Fill(flags *pflag.FlagSet, text []byte) error {
	document, err := parse(text)
	if err != nil || document == nil {
		return err
	}
	var seen []string
	for pair := range slices.Chunk(document.Content[0].Content, 2) {
		key, flag := pair[0], flags.Lookup(pair[0].Value)
		switch {
		case flag == nil:
			var names []string
			flags.VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
			err = errors.New("there is no such setting; there are " + strings.Join(names, ", "))
		case slices.Contains(seen, key.Value):
			err = errors.New("it is set twice")
		case !flag.Changed:
			err = set(flag, pair[1])
		}
		if seen = append(seen, key.Value); err != nil {
			return fmt.Errorf("%s, line %d: %s: %w", File, key.Line, key.Value, err)
		}
	}
	return nil
}

// parse returns nil for a text of nothing but comments.
func parse(text []byte) (*yaml.Node, error) {
	var document yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	switch err := decoder.Decode(&document); {
	case errors.Is(err, io.EOF):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("%s: %w", File, err)
	case !errors.Is(decoder.Decode(new(yaml.Node)), io.EOF):
		return nil, fmt.Errorf("%s: it has more than one document", File)
	case len(document.Content) == 0 || document.Content[0].ShortTag() == "!!null":
		return nil, nil
	case document.Content[0].Kind != yaml.MappingNode:
		return nil, fmt.Errorf("%s: it must have lines of the form 'name: value'", File)
	}
	return &document, nil
}

func set(flag *pflag.Flag, value *yaml.Node) error {
	items := []*yaml.Node{value}
	if value.Kind == yaml.SequenceNode && flag.Value.Type() == listType {
		items = value.Content
	}
	for _, item := range items {
		switch {
		case item.Kind != yaml.ScalarNode:
			return errors.New("it takes a plain value")
		case item.ShortTag() == "!!null":
		default:
			if err := flag.Value.Set(item.Value); err != nil {
				return err
			}
		}
	}
	return nil
}

// Merge returns a file's text with the values of the flags that were given. It
// keeps comments, and every byte if nothing differs.
func Merge(text []byte, given *pflag.FlagSet) ([]byte, error) {
	current := new(Settings).Flags()
	if err := Fill(current, text); err != nil {
		return nil, err
	}
	if len(text) == 0 {
		text = []byte(heading)
	}
	document, _ := parse(text) // Fill has parsed it.
	var comments []byte
	if document == nil {
		// The settings are appended in UTF-8, so the comments must be in it too.
		decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
		if err != nil {
			return nil, fmt.Errorf("decode %s: %w", File, err)
		}
		comments = append(bytes.TrimSpace(decoded), '\n')
		document = &yaml.Node{Kind: yaml.DocumentNode, Content: []*yaml.Node{{Kind: yaml.MappingNode}}}
	}

	changed := false
	given.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed && flag.Value.String() != current.Lookup(flag.Name).Value.String() {
			changed = true
			put(document.Content[0], flag)
		}
	})
	if !changed {
		return text, nil
	}
	edited, err := yaml.Marshal(document)
	return append(comments, edited...), err
}

func put(mapping *yaml.Node, flag *pflag.Flag) {
	value := &yaml.Node{Kind: yaml.ScalarNode, Value: flag.Value.String()}
	switch flag.Value.Type() {
	case "bool", "int":
	case listType:
		value = &yaml.Node{Kind: yaml.SequenceNode}
		for item := range strings.FieldsFuncSeq(flag.Value.String(), func(r rune) bool { return r == ',' }) {
			value.Content = append(value.Content, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: item})
		}
	default:
		value.Tag = "!!str"
	}
	for pair := range slices.Chunk(mapping.Content, 2) {
		if pair[0].Value == flag.Name {
			value.LineComment, pair[1] = pair[1].LineComment, value
			return
		}
	}
	mapping.Content = append(mapping.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: flag.Name}, value)
}
