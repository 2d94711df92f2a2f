//go:build linux

package nft

import (
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// Isolation cuts a node of a local cluster off from the other nodes, and not from the host.
type Isolation struct {
	Link    string
	Subnet  netip.Prefix
	Gateway netip.Addr
}

// Write replaces the named table with the rules, in the network namespace of the calling thread.
func (i Isolation) Write(name string) error {
	return replace(name, func(t table) error {
		for _, way := range []struct {
			name     string
			hook     *nftables.ChainHook
			priority nftables.ChainPriority
			link     expr.MetaKey
			peer     side
		}{
			{"in", nftables.ChainHookPrerouting, rawPriority, expr.MetaKeyIIFNAME, source},
			{"out", nftables.ChainHookPostrouting, sourceNATPriority + 10, expr.MetaKeyOIFNAME, destination},
		} {
			chain, onLink := t.chain(way.name, nftables.ChainTypeFilter, way.hook, way.priority), matchLink(way.link, i.Link)
			// The host has no IPv6 address on the bridge.
			t.rule(chain, onLink, matchFamily(false), drop)
			t.rule(chain, onLink, matchFamily(true), matchPrefix(way.peer, expr.CmpOpEq, i.Subnet),
				matchPrefix(way.peer, expr.CmpOpNeq, netip.PrefixFrom(i.Gateway, i.Gateway.BitLen())), drop)
		}
		return nil
	})
}
