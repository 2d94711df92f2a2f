package install

import (
	"net"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/tholepin/thole/internal/host/command"
	"github.com/tholepin/thole/internal/host/firewall"
	"github.com/tholepin/thole/internal/host/nft"
	"github.com/tholepin/thole/internal/paths"
)

// What well-known add-ons create on a host. None of it is in the ledger, so
// uninstalling reports it and does not remove it.
var (
	addOnLinks  = regexp.MustCompile(`^(cilium_\w+|lxc(_health|[0-9a-f]{12})|cali[0-9a-f]{11}|(vxlan|vxlan-v6)\.calico|wireguard\.cali|flannel[.-].+|cni0|kube-(ipvs0|bridge|dummy-if)|weave|antrea-.+|nodelocaldns)$`)
	addOnChains = []string{"cali-", "CILIUM_", "FLANNEL-", "ANTREA-", "WEAVE"}
	addOnTables = []nft.Foreign{"ip calico", "ip6 calico", "ip flannel-ipv4", "ip6 flannel-ipv6"}
	addOnMounts = []string{"/run/cilium", "/run/calico", paths.KubeletData}
	addOnFiles  = []string{
		paths.CNIConfig + "/*", paths.CNIPlugins + "/*", "/var/lib/cni/networks", "/var/lib/cni/flannel", "/var/lib/cni/multus", "/run/flannel",
		"/var/lib/calico", "/run/calico", "/run/cilium", "/sys/fs/bpf/cilium", "/sys/fs/bpf/tc/globals/cilium_*", "/sys/fs/bpf/tc/globals/cali_*",
		"/etc/sysctl.d/99-zzz-override_cilium.conf",
	}
	volumeFolders = []string{"/var/lib/longhorn", "/var/lib/rook", "/var/openebs", "/opt/local-path-provisioner", paths.Volumes, "/var/lib/csi-hostpath-data"}
)

// leftovers is what add-ons have left on this host.
type leftovers struct {
	links, mounts, namespaces, files, volumes, tables []string
	// chains are prefixes of the names of iptables chains.
	chains []string
}

// findLeftovers returns the commands that remove what add-ons have left.
func findLeftovers() []string {
	var found leftovers
	all, _ := net.Interfaces() // What cannot be listed is not reported.
	for _, link := range all {
		if addOnLinks.MatchString(link.Name) {
			found.links = append(found.links, link.Name)
		}
	}
	mounts, _ := mountinfo.GetMounts(nil)
	for _, mount := range slices.Backward(mounts) {
		if slices.ContainsFunc(addOnMounts, func(dir string) bool { return strings.HasPrefix(mount.Mountpoint, dir+"/") }) {
			found.mounts = append(found.mounts, mount.Mountpoint)
		}
	}
	chains, _ := firewall.Chains("")
	for _, prefix := range addOnChains {
		if slices.ContainsFunc(chains, func(chain string) bool { return strings.HasPrefix(chain, prefix) }) {
			found.chains = append(found.chains, prefix)
		}
	}
	for _, table := range addOnTables {
		if table.Exists() {
			found.tables = append(found.tables, string(table))
		}
	}
	found.namespaces, found.files, found.volumes = glob("/run/netns/cni-*"), glob(addOnFiles...), glob(volumeFolders...)
	return found.commands()
}

func glob(patterns ...string) []string {
	var all []string
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(pattern) // The patterns are valid.
		all = append(all, matches...)
	}
	return all
}

func (l leftovers) commands() []string {
	var lines []string
	for _, mount := range l.mounts {
		lines = append(lines, command.Line("umount", mount))
	}
	for _, namespace := range l.namespaces {
		lines = append(lines, command.Line("ip", "netns", "delete", filepath.Base(namespace)))
	}
	for _, link := range l.links {
		lines = append(lines, command.Line("ip", "link", "delete", link))
	}
	for _, prefix := range l.chains {
		lines = append(lines, "for t in iptables ip6tables; do $t-save | grep -v -e "+prefix+" | $t-restore; done")
	}
	for _, table := range l.tables {
		lines = append(lines, "nft delete table "+table)
	}
	remove := []string{"rm", "-rf", "--one-file-system"}
	if len(l.files) > 0 {
		lines = append(lines, command.Line(append(remove, l.files...)...))
	}
	// These commands are commented out, so that pasting the whole list deletes no volume's data.
	for _, folder := range l.volumes {
		lines = append(lines, "# DELETES THE DATA OF VOLUMES: "+command.Line(append(remove, folder)...))
	}
	return lines
}
