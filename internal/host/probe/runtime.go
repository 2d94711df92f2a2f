//go:build linux

package probe

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	versions "k8s.io/apimachinery/pkg/util/version"

	"github.com/tholepin/thole/internal/host/command"
	"github.com/tholepin/thole/internal/paths"
)

// CNIPluginNames are the plugins of the built-in pod network.
var CNIPluginNames = []string{"bridge", "host-local", "portmap"}

// cniDirs are where upstream, Debian and Fedora install the CNI plugins.
var cniDirs = []string{paths.CNIPlugins, "/usr/lib/cni", "/usr/libexec/cni"}

const orRelease = ", or use a release of Thole, which includes it"

// Runtime has the paths of the programs that run pods.
type Runtime struct {
	Containerd, Shim string
	// Runc is runc, or crun on a host that has only that.
	Runc string
	// HostVersion is the version of containerd, if it is the host's and not Thole's.
	HostVersion string

	// pluginDirs are the folders in which this version of containerd can be told to look
	// for CNI plugins.
	pluginDirs []string
}

// OwnRuntime is FindRuntime for the running thole binary.
func OwnRuntime(ctx context.Context) (Runtime, error) {
	self, err := os.Executable()
	if err != nil {
		return Runtime{}, fmt.Errorf("find the runtime programs: %w", err)
	}
	return FindRuntime(ctx, self, command.SearchPath())
}

// FindRuntime returns the programs that came with a thole binary, and for the rest
// the host's, from path. The error names each that is missing or too old.
func FindRuntime(ctx context.Context, binary, path string) (Runtime, error) {
	shipped := command.ShippedDirs(binary)
	var problems []error
	find := func(name, remedy string, substitutes ...string) string {
		found := findFirst(append([]string{name}, substitutes...), slices.Concat(shipped, filepath.SplitList(path)))
		if found == "" {
			problems = append(problems, fmt.Errorf("find %s: it is neither in %s nor in %s; %s", name, shipped[1], path, remedy))
		}
		return found
	}
	r := Runtime{
		Containerd: find("containerd", "install containerd 2"+orRelease),
		Shim:       find("containerd-shim-runc-v2", "install containerd 2"+orRelease),
		Runc:       find("runc", "install the package runc or crun", "crun"),
		pluginDirs: slices.Concat(shipped, cniDirs),
	}
	problems = append(problems, checkCrun(ctx, r.Runc))
	if r.Containerd == "" || slices.Contains(shipped, filepath.Dir(r.Containerd)) {
		return r, errors.Join(problems...)
	}

	version, err := ProgramVersion(ctx, r.Containerd)
	switch r.HostVersion = version; {
	case err != nil:
		problems = append(problems, err)
	case strings.HasPrefix(version, "0."), strings.HasPrefix(version, "1."):
		problems = append(problems, fmt.Errorf("use %s: it is version %s; install containerd 2%s", r.Containerd, version, orRelease))
	case strings.HasPrefix(version, "2.0."):
		// containerd accepts more than one plugin folder only since 2.1.
		r.pluginDirs = []string{paths.CNIPlugins}
	}
	return r, errors.Join(problems...)
}

// oldestCrun is the first that takes the OCI spec of containerd 2. Earlier ones, such as Debian
// 12's, answer "unknown version specified".
var oldestCrun = versions.MustParseGeneric("1.14.3")

func checkCrun(ctx context.Context, program string) error {
	if filepath.Base(program) != "crun" {
		return nil
	}
	text, err := ProgramVersion(ctx, program)
	if parsed, parseErr := versions.ParseGeneric(text); parseErr == nil && parsed.LessThan(oldestCrun) {
		return fmt.Errorf("use %s: it is version %s; install the package runc, or crun %s or later", program, text, oldestCrun)
	}
	return err
}

// OtherRuntime returns the host's own containerd or Docker daemon from path, or "". It need not be
// running: Docker would take a socket at containerd's usual path for its own containerd.
func OtherRuntime(path string) string {
	return findFirst([]string{"containerd", "dockerd"}, filepath.SplitList(path))
}

func findFirst(names, dirs []string) string {
	for _, name := range names {
		if found := command.FindIn(name, dirs); found != "" {
			return found
		}
	}
	return ""
}

// CNIPlugins returns the first folder that has all of [CNIPluginNames].
func (r Runtime) CNIPlugins() (string, error) {
	nearest, lacking := "", CNIPluginNames
	for _, dir := range r.pluginDirs {
		missing := slices.DeleteFunc(slices.Clone(CNIPluginNames), func(name string) bool { return command.FindIn(name, []string{dir}) != "" })
		if len(missing) == 0 {
			return dir, nil
		}
		if len(missing) < len(lacking) {
			nearest, lacking = dir, missing
		}
	}
	if nearest == "" {
		nearest = strings.Join(r.pluginDirs, ", ")
	}
	return "", fmt.Errorf("find the CNI plugins %s: not in %s; install them there (Debian's package is containernetworking-plugins)",
		strings.Join(lacking, ", "), nearest)
}

var versionNumber = regexp.MustCompile(`\sv?(\d+\.\d+\.\d+\S*)`)

// ProgramVersion asks containerd, its shim, runc or a CNI plugin for its version.
func ProgramVersion(ctx context.Context, program string) (string, error) {
	flag := "--version"
	if strings.HasPrefix(filepath.Base(program), "containerd-shim") {
		flag = "-v"
	}
	answer, err := command.Query(ctx, program, flag)
	if err != nil {
		return "", err
	}
	// Cut off the later lines, which have the versions of protocols and of Go.
	own, _, _ := strings.Cut(answer, "CNI protocol")
	own, _, _ = strings.Cut(own, "spec:")
	if match := versionNumber.FindStringSubmatch(own); match != nil {
		return match[1], nil
	}
	return "unknown", nil
}
