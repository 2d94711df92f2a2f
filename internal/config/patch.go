package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
)

// Patch applies a strategic merge patch to a config, as talosctl does. With an empty
// patch it returns the text as it is.
func Patch(text, patch []byte) (patched []byte, err error) {
	loaded, patchErr := LoadPatch(patch)
	if loaded == nil && patchErr == nil {
		return text, nil
	}
	text, err = normalizeAndInspect(text, false)
	if err := cmp.Or(err, patchErr); err != nil {
		return nil, err
	}
	defer recoverPatchPanic(&err)
	output, err := configpatcher.Apply(configpatcher.WithBytes(text), []configpatcher.Patch{loaded})
	if err != nil {
		return nil, explainPatch(err)
	}
	return output.Bytes()
}

// LoadPatch reads a patch, with the same checks of its YAML as a config gets. It returns
// nil for an empty patch: one with nothing but comments and empty documents.
func LoadPatch(text []byte) (_ configpatcher.Patch, err error) {
	if text, err = normalizeAndInspect(text, true); err != nil {
		return nil, err
	}
	// Machinery would take it for a JSON patch, which it cannot apply to several documents.
	roots, _ := ParseYAML(text) // normalizeAndInspect has parsed it.
	if !slices.ContainsFunc(roots, isSet) {
		return nil, nil
	}
	defer recoverPatchPanic(&err)
	return configpatcher.LoadPatch(text)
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

func normalizeAndInspect(data []byte, patch bool) ([]byte, error) {
	text, err := Normalize(data)
	if err != nil {
		return nil, err
	}
	_, findings := inspect(text, patch)
	return text, findings.Err()
}

func recoverPatchPanic(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("the patch does not fit the config (%v)", cause)
	}
}
