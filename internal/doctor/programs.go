//go:build linux

package doctor

import (
	"context"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/probe"
	"github.com/tholepin/thole/internal/paths"
)

const fromRelease = "install Thole from its tarball or package, which has it, or install "

// A program is one that the node runs.
type program struct {
	name string
	use
	purpose, remedy string
	// optional means that a node gets by without it.
	optional bool
	// dirs are searched in place of the path.
	dirs []string
}

func plugin(name string) program {
	return program{
		name: name, use: podNetwork, purpose: "it is a CNI plugin of the built-in pod network", remedy: fromRelease + "the CNI plugins",
		dirs: []string{paths.CNIPlugins, "/usr/lib/cni", "/usr/libexec/cni"},
	}
}

var neededPrograms = []program{
	{name: "containerd", purpose: "it runs the pods", remedy: fromRelease + "containerd 2"},
	{name: "containerd-shim-runc-v2", purpose: "containerd needs it", remedy: fromRelease + "containerd 2"},
	{name: "runc", purpose: "containerd needs it", remedy: "install the package runc"},
	{name: "mount", purpose: "the kubelet mounts volumes with it", remedy: "install the package mount, or util-linux"},
	{name: "umount", purpose: "the kubelet unmounts volumes with it", remedy: "install the package mount, or util-linux"},
	{name: "iptables", purpose: "the kubelet sets up its own rules with it", remedy: "install the package iptables", optional: true},
	plugin("bridge"), plugin("host-local"), plugin("portmap"),
}

// glibcLoaders are the ELF interpreters that the released kubelets name.
var glibcLoaders = map[string]string{"amd64": "/lib64/ld-linux-x86-64.so.2", "arm64": "/lib/ld-linux-aarch64.so.1"}

type programs struct {
	missing []string
	// containerd is where that is, and containerdSays its answer to --version.
	containerd, containerdSays string
	// missingLoader is the path of glibc's loader, if nothing is there.
	missingLoader string
}

func (p programs) lacks(name string) bool { return slices.Contains(p.missing, name) }

func findPrograms(ctx context.Context, askVersion bool) programs {
	var found programs
	for _, p := range append([]program{{name: "modprobe"}}, neededPrograms...) {
		if path, err := probe.Program(p.name, p.dirs...); err != nil {
			found.missing = append(found.missing, p.name)
		} else if p.name == "containerd" {
			found.containerd = path
		}
	}
	if found.containerd != "" && askVersion {
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		answer, _ := exec.CommandContext(ctx, found.containerd, "--version").Output() // No answer is no verdict.
		found.containerdSays = string(answer)
	}
	if loader := glibcLoaders[runtime.GOARCH]; loader != "" && !files.Exists(loader) {
		found.missingLoader = loader
	}
	return found
}

func (s Subject) judgePrograms(host facts) Findings {
	var found Findings
	for _, p := range neededPrograms {
		severity, needed := s.weigh(p.use)
		if p.optional {
			severity = Warning
		}
		if needed && host.programs.lacks(p.name) {
			found = append(found, Finding{ID: "program-" + p.name, Severity: severity, Message: p.name + " is missing: " + p.purpose, Remedy: p.remedy})
		}
	}
	// It says "containerd github.com/containerd/containerd 1.6.20~ds1 REVISION".
	if words := strings.Fields(host.programs.containerdSays); len(words) > 2 {
		if has, err := version.ParseGeneric(words[2]); err == nil && has.Major() < 2 {
			found = append(found, Finding{
				ID: "program-containerd", Severity: Error, Message: host.programs.containerd + " is version " + has.String() + ", and a node needs 2",
				Remedy: fromRelease + "containerd 2",
			})
		}
	}
	if loader := host.programs.missingLoader; loader != "" {
		found = append(found, Finding{
			ID: "glibc", Severity: Error, Message: loader + " is missing: the kubelet runs on the host, and needs glibc",
			Remedy: "install glibc, or on a musl system its stand-in gcompat",
		})
	}
	return found
}
