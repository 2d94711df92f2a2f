//go:build linux

package hostnet

import (
	"context"
	"os"

	"github.com/tholepin/thole/internal/host/command"
)

const bridgeSysctls = "/proc/sys/net/bridge"

// LoadBridgeFilter loads br_netfilter, without which a pod gets no answer from a
// Service on its own node. It is the one module that the kernel does not load on demand.
func LoadBridgeFilter(ctx context.Context) error {
	if _, err := os.Stat(bridgeSysctls); err == nil {
		return nil
	}
	if _, err := command.RunContext(ctx, "modprobe", "br_netfilter"); err != nil {
		return err
	}
	// Loading the module turns filtering on, and a firewall would then cut off the host's own
	// bridged VMs. Nodes are not affected: each network namespace has its own settings.
	var off []Sysctl
	for _, tables := range []string{"iptables", "ip6tables", "arptables"} {
		off = append(off, Sysctl{Path: bridgeSysctls + "/bridge-nf-call-" + tables, Value: "0"})
	}
	return Restore(off)
}
