//go:build linux

package hostnet

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/constants"
)

// dropTable removes the network's table, and is no error if there is none.
func (n Network) dropTable() string {
	return fmt.Sprintf("add table inet %[1]s\ndelete table inet %[1]s\n", n.Bridge)
}

// An offline node names the gateway as its resolver. Refusing it makes look-ups
// fail at once, and keeps a resolver on the host from passing them on.
const offlineTable = `table inet %[1]s {
	chain forward {
		type filter hook forward priority -10;
		iifname "%[1]s" oifname != "%[1]s" drop
		oifname "%[1]s" iifname != "%[1]s" drop
	}
	chain input {
		type filter hook input priority -10;
		iifname "%[1]s" udp dport 53 reject
		iifname "%[1]s" tcp dport 53 reject with tcp reset
	}
}
`

const natTable = `table inet %[1]s {
	chain forward {
		type filter hook forward priority -10;
		oifname "%[1]s" ct state established,related accept
		oifname "%[1]s" iifname != "%[1]s" drop
	}
	chain postrouting {
		type nat hook postrouting priority 100;
		ip saddr %[2]s ip daddr != %[2]s oifname != "%[1]s" masquerade
	}
}
`

// otherAccounts is the address that nodes see when any account but root and the
// owner calls the Talos API. RFC 7600 reserves it as a dummy, so no host has it.
const otherAccounts = "192.0.0.8"

// A node without a config takes one only from the gateway's address. These chains
// keep that address for root and the owner. Other accounts are not refused, since
// they may have a talosconfig. The second chain stops a connection that escapes
// the translation, as one does that reuses a stale conntrack entry.
const ownerChains = `table inet %[1]s {
	chain api_source {
		type nat hook postrouting priority 90;
		oifname "%[1]s" ip saddr %[2]s tcp dport %[3]d meta skuid != { 0, %[4]d } snat ip to %[5]s
	}
	chain api_owner {
		type filter hook postrouting priority 110;
		oifname "%[1]s" ip saddr %[2]s tcp dport %[3]d meta skuid { 0, %[4]d } accept
		oifname "%[1]s" ip saddr %[2]s tcp dport %[3]d tcp flags & syn == syn drop
	}
}
`

// MaintenanceFrom returns the source of the calls that root and the owner make to the Talos API.
func (n Network) MaintenanceFrom() netip.Prefix {
	return netip.PrefixFrom(n.Gateway(), n.Gateway().BitLen())
}

// ruleset replaces the network's table in one transaction.
func (n Network) ruleset(owner uint32) string {
	forwarding := fmt.Sprintf(natTable, n.Bridge, n.Subnet)
	if n.Offline {
		forwarding = fmt.Sprintf(offlineTable, n.Bridge)
	}
	return n.dropTable() + forwarding + fmt.Sprintf(ownerChains, n.Bridge, n.Gateway(), constants.ApidPort, owner, otherAccounts)
}

// missingAccepts returns the rules to insert in iptables' FORWARD chain, given
// its listing by -S. An accept in our own table cannot override a drop there,
// and with br_netfilter that drop also hits traffic between nodes.
func (n Network) missingAccepts(listing string) [][]string {
	if strings.TrimSpace(listing) == "-P FORWARD ACCEPT" {
		// The chain drops nothing, and adding a rule would make a table that outlives the cluster.
		return nil
	}
	want := [][]string{{"-i", n.Bridge, "-o", n.Bridge, "-j", "ACCEPT"}}
	if !n.Offline {
		want = [][]string{
			{"-i", n.Bridge, "-j", "ACCEPT"},
			{"-o", n.Bridge, "-m", "conntrack", "--ctstate", "RELATED,ESTABLISHED", "-j", "ACCEPT"},
		}
	}
	have := n.ownAccepts(listing)
	return slices.DeleteFunc(want, func(rule []string) bool {
		return slices.ContainsFunc(have, func(other []string) bool { return slices.Equal(rule, other) })
	})
}

// ownAccepts returns the rules in a listing that name the bridge.
func (n Network) ownAccepts(listing string) [][]string {
	var rules [][]string
	for line := range strings.Lines(listing) {
		rule, ok := strings.CutPrefix(line, "-A FORWARD ")
		if words := strings.Fields(rule); ok && slices.Contains(words, n.Bridge) {
			rules = append(rules, words)
		}
	}
	return rules
}
