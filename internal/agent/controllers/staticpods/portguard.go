package staticpods

import (
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"go.uber.org/zap"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/host/nft"
	"github.com/tholepin/thole/internal/resources"
)

const (
	guardTable = "thole-static-pods"
	// unprivilegedPorts is the sysctl with the lowest port that any user may bind.
	unprivilegedPorts = "/proc/sys/net/ipv4/ip_unprivileged_port_start"
)

// PortGuard makes sure that only the agent can answer the kubelet at an address, even after the
// agent has stopped. It returns an error while that is not so.
type PortGuard func(*reconcile.Pass, netip.AddrPort) error

// GuardWithNftables returns the PortGuard for a real host. Its table is removed only by a reset,
// after the kubelet has stopped.
func GuardWithNftables(hostLedger *ledger.Ledger) PortGuard {
	var written, warned bool
	return func(p *reconcile.Pass, address netip.AddrPort) error {
		if resources.Model.Get(p) == nil {
			return nil
		}
		if !written || !nft.Exists(guardTable) {
			err := hostLedger.Converge("static-pod-server", ledger.Change{Kind: ledger.Table, Name: guardTable})
			if err == nil {
				err = nft.ReservePort(guardTable, address)
			}
			if written = err == nil; !written {
				setting, _ := os.ReadFile(unprivilegedPorts) // If it cannot be read, the port counts as unprotected.
				if !isPrivileged(address.Port(), string(setting)) {
					return fmt.Errorf("keep other accounts from serving pods at %s: %w; load the nf_tables module, or set net.ipv4.ip_unprivileged_port_start to 1024", address, err)
				}
				if !warned {
					p.Log.Warn("only net.ipv4.ip_unprivileged_port_start protects the static pod server's port", zap.Error(err))
				}
				warned = true
				return nil
			}
		}
		// A reload of the host's firewall may delete every table.
		p.Unfinished(reconcile.WakeOn(p, "tables", nft.WatchTables))
		return nil
	}
}

// isPrivileged reports whether a port lies below the value of ip_unprivileged_port_start.
func isPrivileged(port uint16, setting string) bool {
	start, err := strconv.Atoi(strings.TrimSpace(setting))
	return err == nil && int(port) < start
}
