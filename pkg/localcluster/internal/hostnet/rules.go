//go:build linux

package hostnet

import (
	"net/netip"
	"slices"
	"strings"
)

// MaintenanceFrom returns the source of the calls that root and the owner make to the Talos API.
func (n Network) MaintenanceFrom() netip.Prefix {
	return netip.PrefixFrom(n.Gateway(), n.Gateway().BitLen())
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
