package hostsetup

import (
	"errors"

	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
)

func each(kind ledger.Kind, names ...string) []ledger.Change {
	var changes []ledger.Change
	for _, name := range names {
		changes = append(changes, ledger.Change{Kind: kind, Name: name})
	}
	return changes
}

// BeforeRuntime records the folders that containerd and the CNI plugins make
// outside Thole's own. containerd starts without a config, and so before the controller.
func BeforeRuntime(book *ledger.Ledger) error {
	return book.Foresee(each(ledger.Dir, paths.CNIConfig, paths.CNIPlugins, "/var/lib/cni/results", "/run/containerd/s", "/run/netns")...)
}

// foresee records what the kubelet, kube-proxy and the port mapper change, and
// never take back.
func foresee(book *ledger.Ledger, node render.Node) error {
	var loaded error
	if !node.Host.SharedKernel {
		// Its parameters cannot be recorded before it is there.
		loaded = book.Converge(owner+"-conntrack", ledger.Change{Kind: ledger.Module, Name: "nf_conntrack"})
	}
	var changes []ledger.Change
	for _, group := range [][]ledger.Change{
		each(ledger.Dir, paths.KubeletData, "/usr/libexec/kubernetes/kubelet-plugins/volume/exec"),
		// The kubelet asks logind for the time to stop its pods.
		each(ledger.File, "/etc/systemd/logind.conf.d/99-kubelet.conf"),
		each(ledger.Setting,
			// The kernel resets this whenever forwarding is turned on or off.
			"/proc/sys/net/ipv4/conf/all/accept_redirects",
			"/proc/sys/net/ipv4/conf/all/route_localnet",
			"/proc/sys/net/netfilter/nf_conntrack_tcp_timeout_established",
			"/proc/sys/net/netfilter/nf_conntrack_tcp_timeout_close_wait"),
		each(ledger.SharedTable, "ip filter", "ip nat", "ip mangle", "ip6 filter", "ip6 nat", "ip6 mangle"),
		each(ledger.Chains, "KUBE-", "CNI-HOSTPORT-"),
		each(ledger.ForeignTable, "ip kube-proxy", "ip6 kube-proxy"),
		each(ledger.Cgroups, "kubepods"),
	} {
		changes = append(changes, group...)
	}
	return errors.Join(loaded, book.Foresee(changes...))
}
