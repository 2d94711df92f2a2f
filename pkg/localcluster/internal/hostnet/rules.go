//go:build linux

package hostnet

import (
	"fmt"
	"slices"
	"strings"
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

// ruleset replaces the network's table in one transaction.
func (n Network) ruleset() string {
	if n.Offline {
		return n.dropTable() + fmt.Sprintf(offlineTable, n.Bridge)
	}
	return n.dropTable() + fmt.Sprintf(natTable, n.Bridge, n.Subnet)
}

// missingAccepts returns the rules to insert in iptables' FORWARD chain, given
// its listing by -S. An accept in our own table cannot override a drop there,
// and with br_netfilter that drop also hits traffic between nodes.
func (n Network) missingAccepts(listing string) [][]string {
	if strings.TrimSpace(listing) == "-P FORWARD ACCEPT" {
		// Nothing drops. A rule would make a table that outlives the cluster.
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
