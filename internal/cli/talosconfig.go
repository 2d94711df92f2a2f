package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"

	talosconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	"github.com/spf13/pflag"

	"github.com/tholepin/thole/internal/cluster/clientconfig"
)

// talosAccess has the flags that say how to reach a cluster's Talos API.
type talosAccess struct {
	talosconfig, context string
	endpoints            []string
}

func (a *talosAccess) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&a.talosconfig, "talosconfig", "", "the talosconfig (default: $TALOSCONFIG, then ~/.talos/config)")
	flags.StringVar(&a.context, "context", "", "the context of the talosconfig to use")
	flags.StringSliceVarP(&a.endpoints, "endpoints", "e", nil, "Talos API endpoints, in place of the talosconfig's")
}

// load returns a talosconfig with one context, which has endpoints.
func (a talosAccess) load() (*talosconfig.Config, error) {
	path, text, err := readTalosconfig(a.talosconfig)
	if err != nil {
		return nil, fmt.Errorf("read the talosconfig: %w; name one with --talosconfig or TALOSCONFIG", err)
	}
	config, err := clientconfig.ParseTalosconfig(text, a.context)
	if err != nil {
		return nil, fmt.Errorf("read the talosconfig %s: %w", path, err)
	}
	context := config.Contexts[config.Context]
	if len(a.endpoints) > 0 {
		context.Endpoints = a.endpoints
	}
	if len(context.Endpoints) == 0 {
		return nil, fmt.Errorf("the talosconfig %s has no endpoints; give a control plane with --endpoints", path)
	}
	return config, nil
}

// readTalosconfig searches the same paths as talosctl, but creates no file if there is none.
func readTalosconfig(path string) (found string, text []byte, err error) {
	if path = cmp.Or(path, os.Getenv("TALOSCONFIG")); path != "" {
		text, err = os.ReadFile(path)
		return path, text, err
	}
	defaults, err := talosconfig.GetDefaultPaths()
	for _, candidate := range defaults {
		text, readErr := os.ReadFile(candidate.Path)
		if !errors.Is(readErr, fs.ErrNotExist) {
			return candidate.Path, text, readErr
		}
		err = cmp.Or(err, readErr)
	}
	return "", nil, err
}
