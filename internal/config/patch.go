package config

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
)

// Patch applies a strategic merge patch to a config, as talosctl does.
func Patch(text, patch []byte) (patched []byte, err error) {
	if text, err = checked(text, false); err != nil {
		return nil, err
	}
	loaded, err := LoadPatch(patch)
	if err != nil {
		return nil, err
	}
	defer recoverAs(&err)
	output, err := configpatcher.Apply(configpatcher.WithBytes(text), []configpatcher.Patch{loaded})
	if err != nil {
		return nil, explainPatch(err, loaded)
	}
	return output.Bytes()
}

// LoadPatch reads a patch with the same care as a config.
func LoadPatch(text []byte) (_ configpatcher.Patch, err error) {
	if text, err = checked(text, true); err != nil {
		return nil, err
	}
	defer recoverAs(&err)
	return configpatcher.LoadPatch(text)
}

// explainPatch adds the remedy to machinery's reasons why a patch does not apply.
func explainPatch(err error, patch configpatcher.Patch) error {
	// Machinery takes a text with no document for a JSON patch with no operations.
	operations := reflect.ValueOf(patch)
	switch message := err.Error(); {
	case operations.Kind() == reflect.Slice && operations.Len() == 0:
		return errors.New("the patch is empty")
	case strings.Contains(message, "JSON6902"):
		return fmt.Errorf("%w; write the patch as a part of a config, such as 'machine: {nodeLabels: {rack: a}}'", err)
	case strings.Contains(message, "lookup failed"):
		return fmt.Errorf("%w; the config does not have what the patch deletes, so take that '$patch: delete' out", err)
	default:
		return err
	}
}

func checked(data []byte, patch bool) ([]byte, error) {
	text, err := Normalize(data)
	if err != nil {
		return nil, err
	}
	_, findings := inspect(text, patch)
	return text, findings.Err()
}

func recoverAs(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("the patch does not fit the config (%v)", cause)
	}
}
