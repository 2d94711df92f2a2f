package render

import (
	"encoding/json"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/paths"
)

// HostSetup is what a node changes on its host.
type HostSetup struct {
	Modules []config.Module
	// Settings are kernel parameters, by their path under /proc/sys or /sys.
	Settings map[string]string
	// Minimums are kernel parameters to raise, if they are lower.
	Minimums map[string]uint64
	Files    []config.File
	// Skipped names what a node that shares its kernel must leave alone.
	Skipped []string
}

// kubeletSysctls are the values that the kubelet requires. The agent sets them, because the
// kubelet would not record the old values for an uninstall.
var kubeletSysctls = map[string]string{
	"vm.overcommit_memory":      "1",
	"vm.panic_on_oom":           "0",
	"kernel.panic":              "10",
	"kernel.panic_on_oops":      "1",
	"kernel.keys.root_maxkeys":  "1000000",
	"kernel.keys.root_maxbytes": "25000000",
}

// inotifyMinimums replace the kernel's defaults, which run out at some dozens of pods: the limits are
// for each user, and the kubelet, each shim and most pods run as root.
var inotifyMinimums = map[string]uint64{"/proc/sys/fs/inotify/max_user_instances": 8192, "/proc/sys/fs/inotify/max_user_watches": 524288}

// namespaced matches the kernel parameters that are private to a local node's namespaces.
// Some under net.core and net.netfilter are machine-wide, although a namespace shows them.
var namespaced = regexp.MustCompile(`^/proc/sys/(net/(ipv4/|ipv6/|bridge/|unix/|core/somaxconn$|netfilter/nf_conntrack_\w*timeout)|kernel/(shm|msg|sem$)|fs/mqueue/)`)

// HostSetup returns what Kubernetes needs of the host, and what the config adds.
func (n Node) HostSetup() (HostSetup, config.Findings) {
	var findings config.Findings
	setup := HostSetup{Files: slices.Clone(n.HostChanges.Files), Settings: n.neededSettings()}

	set := func(field, path, value string) {
		switch needed, isNeeded := setup.Settings[path]; {
		case isNeeded && needed != strings.TrimSpace(value):
			findings.Refuse(field, "Kubernetes needs this to be %s", needed)
		case n.Host.SharedKernel && !namespaced.MatchString(path):
			setup.Skipped = append(setup.Skipped, field)
		default:
			setup.Settings[path] = value
		}
	}
	for _, name := range slices.Sorted(maps.Keys(n.HostChanges.Sysctls)) {
		set("machine.sysctls."+name, settingPath("/proc/sys", name), n.HostChanges.Sysctls[name])
	}
	for _, name := range slices.Sorted(maps.Keys(n.HostChanges.Sysfs)) {
		set("machine.sysfs."+name, settingPath("/sys", name), n.HostChanges.Sysfs[name])
	}

	if !n.Host.SharedKernel {
		setup.Modules, setup.Minimums = n.HostChanges.Modules, maps.Clone(inotifyMinimums)
		maps.DeleteFunc(setup.Minimums, func(path string, _ uint64) bool { return setup.Settings[path] != "" })
	} else if len(n.HostChanges.Modules) > 0 {
		setup.Skipped = append(setup.Skipped, "machine.kernel.modules")
	}
	for _, field := range setup.Skipped {
		findings.Warn(field, "skipped: a local node shares its kernel with the machine")
	}

	for _, name := range slices.Sorted(maps.Keys(n.Kubelet.SeccompProfiles)) {
		text, err := json.Marshal(n.Kubelet.SeccompProfiles[name])
		if err != nil {
			findings.Refuse("machine.seccompProfiles", "%s cannot be written as JSON", name)
		}
		setup.Files = append(setup.Files, config.File{Path: paths.SeccompProfiles + "/" + name, Content: string(text), Mode: 0o644})
	}
	return setup, findings
}

func (n Node) neededSettings() map[string]string {
	needed := map[string]string{"net.ipv4.ip_forward": "1", "net.bridge.bridge-nf-call-iptables": "1"}
	if slices.ContainsFunc(n.Network.PodSubnets, func(subnet netip.Prefix) bool { return subnet.Addr().Is6() }) {
		needed["net.ipv6.conf.all.forwarding"], needed["net.bridge.bridge-nf-call-ip6tables"] = "1", "1"
	}
	if !n.Host.SharedKernel {
		maps.Copy(needed, kubeletSysctls)
	}
	settings := map[string]string{}
	for name, value := range needed {
		settings[settingPath("/proc/sys", name)] = value
	}
	return settings
}

// settingPath returns the file of a kernel parameter. As for the sysctl command,
// whichever of "." and "/" comes first in a name is its separator, and the other stands
// for a literal dot, as in the name of a VLAN's link.
func settingPath(root, name string) string {
	if i := strings.IndexAny(name, "./"); i >= 0 && name[i] == '.' {
		name = strings.NewReplacer(".", "/", "/", ".").Replace(name)
	}
	return root + "/" + name
}
