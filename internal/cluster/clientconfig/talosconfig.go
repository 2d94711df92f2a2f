package clientconfig

import (
	"bytes"
	"errors"
	"fmt"

	talosconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	"go.yaml.in/yaml/v4"
)

// ReadTalosconfig parses a whole talosconfig. It rejects a null context first, because
// Talos's own parser panics on one.
func ReadTalosconfig(text []byte) (*talosconfig.Config, error) {
	var config talosconfig.Config
	if yaml.Unmarshal(text, &config) != nil {
		// The parser's error is dropped because it can quote a private key.
		return nil, errors.New("it is not a talosconfig")
	}
	for name, context := range config.Contexts {
		if context == nil {
			return nil, fmt.Errorf("contexts.%s is empty", name)
		}
	}
	return talosconfig.FromBytes(text)
}

// ParseTalosconfig returns a talosconfig with one context: the named one, or the current.
func ParseTalosconfig(text []byte, name string) (*talosconfig.Config, error) {
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, errors.New("it is empty")
	}
	config, err := ReadTalosconfig(text)
	if err != nil {
		return nil, err
	}
	if name == "" {
		name = config.Context
	}
	if config.Contexts[name] == nil {
		return nil, fmt.Errorf("context %q is not among its contexts", name)
	}
	return &talosconfig.Config{Context: name, Contexts: map[string]*talosconfig.Context{name: config.Contexts[name]}}, nil
}

// MergeTalosconfig is MergeKubeconfig for talosconfigs.
func MergeTalosconfig(existing, added []byte) (merged []byte, name string, err error) {
	into := &talosconfig.Config{}
	if len(bytes.TrimSpace(existing)) > 0 {
		if into, err = ReadTalosconfig(existing); err != nil {
			return nil, "", err
		}
		// Any YAML mapping parses. The strict parse keeps a kubeconfig, named by mistake, from
		// being overwritten.
		if yaml.Load(existing, new(talosconfig.Config), yaml.WithKnownFields()) != nil {
			return nil, "", errors.New("it has keys that a talosconfig does not")
		}
	}
	from, err := ParseTalosconfig(added, "")
	if err != nil {
		return nil, "", err
	}
	if into.Contexts == nil {
		into.Contexts = map[string]*talosconfig.Context{}
	}
	name = addEntry(into.Contexts, from.Context, from.Contexts[from.Context])
	if into.Context == "" {
		into.Context = name
	}
	merged, err = into.Bytes()
	return merged, name, err
}
