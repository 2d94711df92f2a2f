package hostsetup

import (
	"errors"

	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
)

func changesOf(kind ledger.Kind, names ...string) []ledger.Change {
	var changes []ledger.Change
	for _, name := range names {
		changes = append(changes, ledger.Change{Kind: kind, Name: name})
	}
	return changes
}

// BeforeRuntime records in the ledger the folders that containerd and the CNI plugins create
// outside Thole's own. It is separate from Controller because containerd starts before there is a
// config.
func BeforeRuntime(hostLedger *ledger.Ledger) error {
	return hostLedger.RecordExternal(changesOf(ledger.Dir, paths.CNIConfig, paths.CNIPlugins, "/var/lib/cni/results", "/run/containerd/s", "/run/netns")...)
}

// recordProgramChanges records in the ledger what the kubelet, kube-proxy and the portmap CNI
// plugin are about to change on the host. They never undo it, so a reset must.
func recordProgramChanges(hostLedger *ledger.Ledger, node render.Node) error {
	var loaded error
	if !node.Host.SharedKernel {
		// Load the module first: the original values of its sysctls cannot be read before that.
		loaded = hostLedger.Converge(owner+"-conntrack", ledger.Change{Kind: ledger.Module, Name: "nf_conntrack"})
	}
	var changes []ledger.Change
	for _, group := range [][]ledger.Change{
		changesOf(ledger.Dir, paths.KubeletData, "/usr/libexec/kubernetes/kubelet-plugins/volume/exec"),
		// The kubelet writes this file so that logind delays a shutdown while pods stop.
		changesOf(ledger.File, "/etc/systemd/logind.conf.d/99-kubelet.conf"),
		changesOf(ledger.Setting,
			// The kernel resets this whenever forwarding is turned on or off.
			"/proc/sys/net/ipv4/conf/all/accept_redirects",
			"/proc/sys/net/ipv4/conf/all/route_localnet",
			"/proc/sys/net/netfilter/nf_conntrack_tcp_timeout_established",
			"/proc/sys/net/netfilter/nf_conntrack_tcp_timeout_close_wait"),
		changesOf(ledger.SharedTable, "ip filter", "ip nat", "ip mangle", "ip6 filter", "ip6 nat", "ip6 mangle"),
		changesOf(ledger.Chains, "KUBE-", "CNI-HOSTPORT-"),
		changesOf(ledger.ForeignTable, "ip kube-proxy", "ip6 kube-proxy"),
		changesOf(ledger.Cgroups, "kubepods"),
	} {
		changes = append(changes, group...)
	}
	return errors.Join(loaded, hostLedger.RecordExternal(changes...))
}
