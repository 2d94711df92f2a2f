//go:build linux

package doctor

import (
	"context"
	"runtime"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/tholepin/thole/internal/host/command"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/probe"
)

// kubeletHelpers are the host's programs that the kubelet runs.
var kubeletHelpers = []struct {
	name     string
	severity Severity
	purpose  string
	from     string
}{
	{"mount", Error, "mounts volumes", "mount, or util-linux"},
	{"umount", Error, "unmounts volumes", "mount, or util-linux"},
	{"iptables", Warning, "sets up its own rules", "iptables"},
}

// glibcLoaders are the ELF interpreters that the released kubelets name.
var glibcLoaders = map[string]string{"amd64": "/lib64/ld-linux-x86-64.so.2", "arm64": "/lib/ld-linux-aarch64.so.1"}

type programs struct {
	missing []string
	// runtime and plugins have a line for each problem, as "cause; remedy".
	runtime, plugins string
	// missingLoader is the path of glibc's loader, if nothing is there.
	missingLoader string
	// containerd and nft are the versions of the host's programs, if the node meets them.
	containerd, nft string
}

func (p programs) lacks(name string) bool { return slices.Contains(p.missing, name) }

func findPrograms(ctx context.Context) programs {
	var found programs
	own, err := probe.OwnRuntime(ctx)
	if err != nil {
		found.runtime = err.Error()
	}
	found.containerd = own.HostVersion
	if nft, err := command.Find("nft"); err == nil {
		found.nft, _ = probe.ProgramVersion(ctx, nft) // The node does not need it to work.
	}
	if _, err := own.CNIPlugins(); err != nil {
		found.plugins = err.Error()
	}

	names := []string{"modprobe"}
	for _, helper := range kubeletHelpers {
		names = append(names, helper.name)
	}
	found.missing = slices.DeleteFunc(names, command.Exists)
	if loader := glibcLoaders[runtime.GOARCH]; loader != "" && !files.Exists(loader) {
		found.missingLoader = loader
	}
	return found
}

func (s Subject) checkPrograms(host facts) Findings {
	var found Findings
	if problems := host.programs.runtime; problems != "" {
		found = append(found, fromProblems("program-runtime", Error, problems))
	}
	if severity, needed := s.severityFor(podNetwork); needed && host.programs.plugins != "" {
		found = append(found, fromProblems("program-cni", severity, host.programs.plugins))
	}
	for _, helper := range kubeletHelpers {
		if host.programs.lacks(helper.name) {
			found = append(found, Finding{
				ID: "program-" + helper.name, Severity: helper.severity,
				Message: helper.name + " is missing, and the kubelet " + helper.purpose + " with it", Remedy: "install the package " + helper.from,
			})
		}
	}
	if loader := host.programs.missingLoader; loader != "" {
		found = append(found, Finding{
			ID: "glibc", Severity: Error, Message: loader + " is missing: the kubelet runs on the host, and needs glibc",
			Remedy: "install glibc, or on a musl system its substitute gcompat",
		})
	}
	return found
}

// checkLogins is a Warning because containerd has put off that removal before.
func (s Subject) checkLogins(host facts) Findings {
	if s.Model == nil || len(s.Model.Registries.Auth) == 0 || !atLeast(host.programs.containerd, "2.4") {
		return nil
	}
	return Findings{{
		ID: "registry-logins", Severity: Warning,
		Message: "the host's containerd is " + host.programs.containerd + ", and 2.4 is to drop registry.configs, by which it gets the logins in machine.registries",
		Remedy:  "use a release of Thole, which includes containerd, or give pods imagePullSecrets",
	}}
}

// atLeast is false for a text that is no version.
func atLeast(text, minimum string) bool {
	parsed, err := version.ParseGeneric(text)
	return err == nil && parsed.AtLeast(version.MustParseGeneric(minimum))
}

func fromProblems(id string, severity Severity, problems string) Finding {
	var causes, remedies []string
	for problem := range strings.SplitSeq(problems, "\n") {
		cause, remedy, said := strings.Cut(problem, "; ")
		if !said {
			remedy = "install it again"
		}
		causes, remedies = append(causes, "cannot "+cause), append(remedies, remedy)
	}
	return Finding{ID: id, Severity: severity, Message: strings.Join(causes, "; "), Remedy: strings.Join(slices.Compact(remedies), "; ")}
}
