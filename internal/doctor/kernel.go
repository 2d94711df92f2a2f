//go:build linux

package doctor

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/tholepin/thole/internal/host/probe"
)

// oldestKernel is the first with pidfd_open, which the agent needs to watch services
// that an earlier agent started.
var oldestKernel = version.MajorMinor(5, 3)

// A feature is a part of the kernel, by its module and its build option.
type feature struct {
	module, option string
	nodePart
	// fallback is a module that can replace this one.
	fallback string
}

var (
	features = []feature{
		{module: "overlay", option: "OVERLAY_FS", nodePart: anyNode},
		{module: "veth", option: "VETH", nodePart: anyNode},
		{module: "br_netfilter", option: "BRIDGE_NETFILTER", nodePart: anyNode},
		{module: "nf_conntrack", option: "NF_CONNTRACK", nodePart: anyNode},
		{module: "nf_nat", option: "NF_NAT", nodePart: anyNode},
		{module: "nf_tables", option: "NF_TABLES", nodePart: anyNode},
		{module: "vxlan", option: "VXLAN", nodePart: podNetwork},
		{module: "wireguard", option: "WIREGUARD", nodePart: kubeSpan, fallback: tun.module},
	}
	tun = feature{module: "tun", option: "TUN"}
)

type availability int

const (
	unknown availability = iota
	missing
	loadable
	present
)

type kernel struct {
	release string
	// ubuntu is true on that distribution, whose kernels' releases do not say so.
	ubuntu  bool
	modules map[string]availability
}

// readKernel finds which features the kernel has. It reads both the module index and
// the build options, as a host may have only one of them.
func readKernel(root fs.FS) (kernel, error) {
	release, err := fs.ReadFile(root, "proc/sys/kernel/osrelease")
	if err != nil {
		return kernel{}, err
	}
	k := kernel{release: strings.TrimSpace(string(release)), modules: map[string]availability{}}
	system, _ := fs.ReadFile(root, "etc/os-release")
	k.ubuntu = slices.Contains(strings.Fields(string(system)), "ID=ubuntu")
	builtIn, onDisk := moduleNames(root, k.release, "modules.builtin"), moduleNames(root, k.release, "modules.dep")
	options := buildOptions(root, k.release)

	for _, f := range append([]feature{tun}, features...) {
		_, statErr := fs.Stat(root, "sys/module/"+f.module)
		switch {
		case statErr == nil || builtIn[f.module] || strings.Contains(options, "\nCONFIG_"+f.option+"=y"):
			k.modules[f.module] = present
		case onDisk[f.module]:
			k.modules[f.module] = loadable
		case len(builtIn) > 0 || options != "":
			k.modules[f.module] = missing
		default:
			err = errors.New("there is no /lib/modules/" + k.release + ", /boot/config-" + k.release + " or /proc/config.gz")
		}
	}
	return k, err
}

func moduleNames(root fs.FS, release, index string) map[string]bool {
	text, _ := fs.ReadFile(root, path.Join("lib/modules", release, index))
	names := map[string]bool{}
	for line := range strings.Lines(string(text)) {
		if file, _, isModule := strings.Cut(line, ".ko"); isModule {
			names[strings.ReplaceAll(path.Base(file), "-", "_")] = true
		}
	}
	return names
}

func buildOptions(root fs.FS, release string) string {
	if file, err := root.Open("proc/config.gz"); err == nil {
		defer file.Close()
		if unpacked, err := gzip.NewReader(file); err == nil {
			text, _ := io.ReadAll(unpacked)
			return string(text)
		}
	}
	text, _ := fs.ReadFile(root, "boot/config-"+release)
	return string(text)
}

var redHatRelease = regexp.MustCompile(`\.(el|fc)\d`)

// installExtraModules returns the command for distributions that keep some modules in a second
// package, as RHEL 10 does with br_netfilter.
func (k kernel) installExtraModules() []string {
	switch {
	case redHatRelease.MatchString(k.release):
		return []string{"dnf install kernel-modules-extra-" + k.release}
	case k.ubuntu:
		return []string{"apt install linux-modules-extra-" + k.release}
	default:
		return nil
	}
}

func (s Subject) checkKernel(host facts) Findings {
	var found Findings
	k := host.kernel
	if running, err := version.ParseGeneric(k.release); err == nil && running.LessThan(oldestKernel) {
		found = append(found, Finding{
			ID: "kernel-version", Severity: Error, Message: fmt.Sprintf("the kernel is %s, and a node needs %s or later", k.release, oldestKernel),
			Remedy: "install a newer kernel, and reboot",
		})
	}

	var toLoad []string
	for _, f := range features {
		severity, needed := s.severityFor(f.nodePart)
		if needed && k.modules[f.module] == loadable {
			toLoad = append(toLoad, f.module)
		}
		if needed && max(k.modules[f.module], k.modules[f.fallback]) == missing {
			found = append(found, Finding{
				ID: "kernel-" + f.module, Severity: severity, Message: fmt.Sprintf("the kernel has no %s, which %s needs", f.module, f.name),
				Remedy:   fmt.Sprintf("install the modules of kernel %s, or reboot if an upgrade has removed them; a kernel of your own needs CONFIG_%s", k.release, f.option),
				Commands: k.installExtraModules(),
			})
		}
	}
	if len(toLoad) > 0 && host.programs.lacks("modprobe") {
		found = append(found, Finding{
			ID: "program-modprobe", Severity: Error, Message: "modprobe is missing, so these modules cannot be loaded: " + strings.Join(toLoad, ", "),
			Remedy: "install the package kmod",
		})
	}
	return found
}

type cgroups struct {
	v1 bool
	// controllers is nil if the list could not be read.
	controllers []string
}

func readCgroups() (cgroups, error) {
	if probe.CgroupV2() {
		text, err := os.ReadFile("/sys/fs/cgroup/cgroup.controllers")
		if err != nil {
			return cgroups{}, err
		}
		return cgroups{controllers: strings.Fields(string(text))}, nil
	}
	text, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return cgroups{}, err
	}
	return cgroups{v1: true, controllers: v1Controllers(string(text))}, nil
}

// v1Controllers reads lines such as "4:cpu,cpuacct:/path".
func v1Controllers(membership string) []string {
	controllers := []string{}
	for line := range strings.Lines(membership) {
		if fields := strings.SplitN(line, ":", 3); len(fields) == 3 && fields[1] != "" {
			controllers = append(controllers, strings.Split(fields[1], ",")...)
		}
	}
	return controllers
}

func checkCgroups(host facts) Findings {
	if host.cgroups.controllers == nil {
		return nil
	}
	var found Findings
	for _, name := range []string{"cpu", "cpuset", "memory", "pids"} {
		if !slices.Contains(host.cgroups.controllers, name) {
			found = append(found, Finding{
				ID: "cgroup-" + name, Severity: Error, Message: "the cgroup controller " + name + " is off, and the kubelet needs it",
				Remedy: fmt.Sprintf("take cgroup_disable=%s off the kernel's command line (on a Raspberry Pi, add cgroup_enable=%[1]s), and reboot", name),
			})
		}
	}
	if host.cgroups.v1 {
		found = append(found, Finding{
			ID: "cgroup-v1", Severity: Warning, Message: "the host uses cgroup v1, which Kubernetes is phasing out",
			Remedy: "add systemd.unified_cgroup_hierarchy=1 to the kernel's command line, and reboot",
		})
	}
	return found
}
