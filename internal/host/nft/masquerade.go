//go:build linux

package nft

import (
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// Masquerade makes a table that gives packets from the subnets the host's
// address when they leave them.
func Masquerade(name string, subnets []netip.Prefix) error {
	return replace(name, func(t table) error {
		postrouting := t.chain("postrouting", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, sourceNATPriority)
		for _, subnet := range subnets {
			multicast := netip.MustParsePrefix("ff00::/8")
			if subnet.Addr().Is4() {
				multicast = netip.MustParsePrefix("224.0.0.0/4")
			}
			t.rule(postrouting, matchLeaving(subnet), matchPrefix(destination, expr.CmpOpNeq, multicast), []expr.Any{&expr.Masq{FullyRandom: true}})
		}
		return nil
	})
}
