package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	talos "github.com/siderolabs/talos/pkg/machinery/config"
	accessors "github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/container"
	"go.yaml.in/yaml/v4"
)

// Patch applies a strategic merge patch to a config, as talosctl does. With an empty
// patch it returns the text as it is.
func Patch(text, patch []byte) (patched []byte, err error) {
	loaded, patchErr := LoadPatch(patch)
	if loaded == nil && patchErr == nil {
		return text, nil
	}
	text, where, err := normalizeAndInspect(text, false)
	if err := cmp.Or(err, patchErr); err != nil {
		return nil, err
	}
	defer recoverPatchPanic(&err)
	input := configpatcher.WithBytes(text)
	if _, strategic := loaded.(configpatcher.StrategicMergePatch); strategic {
		provider, err := where.patchable()
		if err != nil {
			return nil, err
		}
		input = configpatcher.WithConfig(provider)
	}
	output, err := configpatcher.Apply(input, []configpatcher.Patch{loaded})
	if err == nil {
		patched, err = output.Bytes()
	}
	if err != nil {
		return nil, explainPatch(err)
	}
	return patched, nil
}

// LoadPatch reads a patch, with the same checks of its YAML as a config gets. It returns
// nil for an empty patch: one with nothing but comments and empty documents.
func LoadPatch(text []byte) (_ configpatcher.Patch, err error) {
	text, where, err := normalizeAndInspect(text, true)
	if err != nil {
		return nil, err
	}
	// Machinery would take it for a JSON patch, which it cannot apply to several documents.
	roots, _ := ParseYAML(text) // normalizeAndInspect has parsed it.
	if !slices.ContainsFunc(roots, isSet) {
		return nil, nil
	}
	defer recoverPatchPanic(&err)
	if len(where.documents) == 0 {
		// A JSON patch is a list, and so no document.
		return configpatcher.LoadPatch(text)
	}
	provider, err := where.patchable()
	if err != nil {
		return nil, err
	}
	return configpatcher.NewStrategicMergePatch(provider), nil
}

// patchable returns the documents of a config or a patch as machinery's patcher takes them.
func (l layout) patchable() (talos.Provider, error) {
	var all []accessors.Document
	for _, doc := range l.documents {
		untyped := yamlDocument{kind: doc.kind, name: doc.name, root: Expand(doc.root)}
		switch {
		case changedInTalos14(doc.kind) && isDeletion(doc.root):
			all = append(all, &documentDeletion{untyped})
		case changedInTalos14(doc.kind):
			all = append(all, &untyped)
		default:
			text, err := yaml.Marshal(untyped.root)
			if err != nil {
				return nil, fmt.Errorf("encode the document on line %d: %w", doc.line, err)
			}
			// One document of a patch can give several: each deletion is one.
			typed, err := configloader.NewFromBytes(text, configloader.WithAllowPatchDelete())
			if err != nil {
				return nil, fmt.Errorf("read the document on line %d: %w", doc.line, err)
			}
			all = append(all, typed.Documents()...)
		}
	}
	return container.New(all...)
}

// explainPatch adds the remedy to machinery's reasons why a patch does not apply.
func explainPatch(err error) error {
	switch message := err.Error(); {
	case strings.Contains(message, "JSON6902"):
		return fmt.Errorf("%w; write the patch as a part of a config, such as 'machine: {nodeLabels: {rack: a}}'", err)
	case strings.Contains(message, "lookup failed"):
		return fmt.Errorf("%w; the config does not have what the patch deletes, so take that '$patch: delete' out", err)
	default:
		return err
	}
}

func normalizeAndInspect(data []byte, patch bool) ([]byte, layout, error) {
	text, err := Normalize(data)
	if err != nil {
		return nil, layout{}, err
	}
	where, findings := inspect(text, patch)
	return text, where, findings.Err()
}

func recoverPatchPanic(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("the patch does not fit the config (%v)", cause)
	}
}
