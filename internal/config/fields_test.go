package config

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/testutil/golden"
)

// unclassified returns the fields below path that no treatment covers.
func unclassified(path string, typ reflect.Type) []string {
	for typ.Kind() == reflect.Pointer {
		typ = typ.Elem()
	}
	if treatmentOf(path).class != 0 {
		return nil
	}
	if typ.Kind() != reflect.Struct || decodesItself(typ) {
		return []string{path}
	}
	var missing []string
	for name, field := range yamlFields(typ) {
		missing = append(missing, unclassified(strings.TrimPrefix(path+"."+name, "."), field)...)
	}
	return missing
}

// documentKinds reads machinery's schema, as its registry is private.
func documentKinds(t *testing.T) []string {
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/siderolabs/talos/pkg/machinery").Output()
	require.NoError(t, err)
	text, err := os.ReadFile(strings.TrimSpace(string(dir)) + "/config/schemas/config.schema.json")
	require.NoError(t, err)
	var schema struct {
		Definitions map[string]struct {
			Properties struct{ Kind struct{ Enum []string } }
		} `json:"$defs"`
	}
	require.NoError(t, json.Unmarshal(text, &schema))

	var kinds []string
	for _, definition := range schema.Definitions {
		kinds = append(kinds, definition.Properties.Kind.Enum...)
	}
	require.Contains(t, kinds, "HostnameConfig")
	return kinds
}

func TestEveryFieldIsClassified(t *testing.T) {
	assert.Empty(t, unclassified("", reflect.TypeFor[v1alpha1.Config]()))
	for _, kind := range documentKinds(t) {
		// The schema has one kind without its suffix.
		if documentType(kind) == nil {
			kind += "Config"
		}
		assert.NotZero(t, treatmentOf(kind).class, kind)
	}
	for kind := range hostFields {
		assert.NotZero(t, treatmentOf(kind).class, kind)
	}
	assert.Equal(t, []string{"machine.novel"}, unclassified("machine", reflect.TypeFor[struct{ Type, Novel string }]()))
}

func TestEveryClassifiedFieldExists(t *testing.T) {
	for path := range treatments {
		names := strings.Split(path, ".")
		typ := documentType(names[0])
		if typ == nil {
			typ = reflect.TypeFor[v1alpha1.Config]()
		} else {
			names = names[1:]
		}
		if isHostField(path) {
			continue
		}
		for _, name := range names {
			for typ.Kind() == reflect.Pointer || typ.Kind() == reflect.Slice {
				typ = typ.Elem()
			}
			typ = yamlFields(typ)[name]
			require.NotNil(t, typ, path)
		}
	}
}

func TestFieldsPage(t *testing.T) {
	page := `# Config fields

<!-- Generated from internal/config/fields.go: UPDATE_GOLDEN=1 go test ./internal/config -->

What Thole does with each field and document of a machine config of Talos 1.12 to 1.14. An entry covers everything below it,
unless that has an entry of its own. Setting anything that is not applied draws a warning, or a refusal.
`
	for class, heading := range []string{applied: "Applied", leftToHost: "Left to the host", notInForce: "Security controls that are not in force", noEffect: "Without effect", refused: "Refused"} {
		if heading != "" {
			page += "\n## " + heading + "\n\n| Field or document | Note |\n|---|---|\n"
		}
		for _, path := range slices.Sorted(maps.Keys(treatments)) {
			if int(treatments[path].class) == class {
				page += fmt.Sprintf("| `%s` | %s |\n", path, treatments[path].note)
			}
		}
	}
	golden.Equal(t, "../../docs/config-fields.md", page)
}
