package firewall

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"github.com/google/nftables"

	"github.com/tholepin/thole/internal/host/command"
	"github.com/tholepin/thole/internal/hostspec"
)

var familyNames = map[nftables.TableFamily]string{nftables.TableFamilyINet: "inet", nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6"}

// nftablesBlockers returns the chains that drop by default, and that neither iptables
// nor firewalld manages.
func nftablesBlockers(openings []hostspec.Opening) ([]Blocker, error) {
	chains, err := new(nftables.Conn).ListChains()
	if err != nil {
		return nil, fmt.Errorf("list the chains of nftables: %w", err)
	}
	var all []Blocker
	for _, chain := range chains {
		family := familyNames[chain.Table.Family]
		managedByTool := chain.Table.Name == firewalldTable || family != "inet" && chain.Table.Name == "filter" && (chain.Name == inputChain || chain.Name == forwardChain)
		if family == "" || managedByTool || chain.Hooknum == nil || chain.Policy == nil || *chain.Policy != nftables.ChainPolicyDrop {
			continue
		}
		blocker := Blocker{Firewall: fmt.Sprintf("nftables chain %s %s %s", family, chain.Table.Name, chain.Name), Manual: true}
		for _, o := range openings {
			hook := nftables.ChainHookInput
			if o.Forward {
				hook = nftables.ChainHookForward
			}
			if *chain.Hooknum == *hook && (family == "inet" || o.InFamily(family == "ip")) {
				blocker.Blocked = append(blocker.Blocked, o)
				blocker.Commands = append(blocker.Commands, command.Line(slices.Concat([]string{"nft", "insert", "rule", family, chain.Table.Name, chain.Name}, nftablesRule(o))...))
			}
		}
		if len(blocker.Blocked) > 0 {
			all = append(all, blocker)
		}
	}
	return all, nil
}

func nftablesRule(o hostspec.Opening) []string {
	address := func(side string, subnet netip.Prefix) []string {
		return slices.Concat(when(subnet.Addr().Is4(), "ip", side, subnet.String()), when(subnet.Addr().Is6(), "ip6", side, subnet.String()))
	}
	return slices.Concat(
		when(o.Link != "", "iifname", o.Link), address("saddr", o.From), address("daddr", o.To),
		when(o.Port != 0, o.Protocol, "dport", strconv.Itoa(int(o.Port))), []string{"accept"},
	)
}
