package cli

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tholepin/thole/internal/host/probe"
)

// runtimePrograms finds containerd, runc and the CNI plugins that an agent run from this binary would use.
func runtimePrograms(ctx context.Context) (programs []programInfo, problems []string) {
	runtime, err := probe.OwnRuntime(ctx)
	paths := []string{runtime.Containerd, runtime.Shim, runtime.Runc}
	dir, pluginsErr := runtime.CNIPlugins()
	if pluginsErr == nil {
		for _, name := range probe.CNIPluginNames {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	err = errors.Join(err, pluginsErr)

	for _, path := range paths {
		if path == "" {
			continue
		}
		version, runErr := probe.ProgramVersion(ctx, path)
		if err = errors.Join(err, runErr); runErr == nil {
			programs = append(programs, programInfo{Name: filepath.Base(path), Version: version, Path: path})
		}
	}
	if err != nil {
		problems = slices.Compact(slices.Sorted(strings.SplitSeq(err.Error(), "\n")))
	}
	return programs, problems
}
