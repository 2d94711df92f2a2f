// Package hostsetup gives the host what Kubernetes takes for granted: kernel
// modules, kernel parameters and folders. Every change goes through the ledger,
// and is undone when the config is gone.
package hostsetup

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/host/probe"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/reconcile"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const (
	owner         = "host-setup"
	bridgeFilter  = "net.bridge.bridge-nf-call-iptables"
	reservedPorts = "net.ipv4.ip_local_reserved_ports"
	// apiPorts lie in the range from which outgoing connections take theirs.
	apiPorts = "50000-50001"
)

// Controller prepares the host.
func Controller(book *ledger.Ledger) reconcile.Controller {
	return reconcile.Controller{
		Name:    owner,
		Inputs:  resources.NodeAnd(),
		Outputs: []resources.Ref{resources.HostPrepared},
		Reconcile: func(ctx context.Context, p *reconcile.Pass) error {
			node := resources.Node(p)
			if node == nil {
				return book.Converge(owner)
			}
			if !files.Exists(ledger.SysctlPath(bridgeFilter)) && !node.Host.SharedKernel {
				p.Unfinished(loadModule(ctx, "br_netfilter"))
			}
			reserved, _ := os.ReadFile(ledger.SysctlPath(reservedPorts))
			p.Unfinished(book.Converge(owner, wanted(*node, strings.TrimSpace(string(reserved)))...))
			// What failed is reported; the kubelet says if it cannot do without it.
			resources.HostPrepared.Put(p, resources.Milestone{})
			return nil
		},
	}
}

func wanted(node render.Node, reserved string) []ledger.Change {
	if !strings.Contains(reserved, apiPorts) {
		reserved = strings.TrimPrefix(reserved+","+apiPorts, ",")
	}
	changes := []ledger.Change{
		ledger.Sysctl("net.ipv4.ip_forward", "1"),
		ledger.Sysctl(bridgeFilter, "1"),
		ledger.Sysctl(reservedPorts, reserved),
		{Kind: ledger.Dir, Name: paths.CNIConfig},
		{Kind: ledger.Dir, Name: paths.KubeletData},
	}
	if node.ControlPlane != nil {
		changes = append(changes, ledger.Change{Kind: ledger.Dir, Name: filepath.Dir(paths.AuditLogs)})
	}
	if slices.ContainsFunc(node.Network.PodSubnets, func(subnet netip.Prefix) bool { return subnet.Addr().Is6() }) {
		changes = append(changes, ledger.Sysctl("net.ipv6.conf.all.forwarding", "1"), ledger.Sysctl("net.bridge.bridge-nf-call-ip6tables", "1"))
	}
	if node.Host.SharedKernel {
		return changes
	}
	// The kubelet would set these itself, and keep no record.
	return append(changes,
		ledger.Sysctl("vm.overcommit_memory", "1"),
		ledger.Sysctl("vm.panic_on_oom", "0"),
		ledger.Sysctl("kernel.panic", "10"),
		ledger.Sysctl("kernel.panic_on_oops", "1"),
		ledger.Sysctl("kernel.keys.root_maxkeys", "1000000"),
		ledger.Sysctl("kernel.keys.root_maxbytes", "25000000"),
	)
}

func loadModule(ctx context.Context, name string, parameters ...string) error {
	modprobe, err := probe.Program("modprobe")
	if err != nil {
		return fmt.Errorf("load kernel module %s: %w", name, err)
	}
	if output, err := exec.CommandContext(ctx, modprobe, append([]string{"--", name}, parameters...)...).CombinedOutput(); err != nil {
		return fmt.Errorf("load kernel module %s: %w: %s", name, err, strings.TrimSpace(string(output)))
	}
	return nil
}
