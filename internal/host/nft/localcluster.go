//go:build linux

package nft

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// otherAccounts is the address that nodes see when any account but root and the
// owner calls the Talos API. RFC 7600 reserves it as a dummy, so no host has it.
var otherAccounts = netip.MustParseAddr("192.0.0.8")

// LocalCluster is the host's rules for the bridge of a local cluster.
type LocalCluster struct {
	Bridge string
	// Subnet is the nodes' IPv4 subnet, and Gateway the host's address in it.
	Subnet  netip.Prefix
	Gateway netip.Addr
	// Offline nodes reach only the host and each other. Others reach the world by NAT.
	Offline bool
	// Only root and the user Owner connect from Gateway to the nodes' APIPort.
	Owner   uint32
	APIPort uint16
	// RegistryPort, unless zero, is closed to all other accounts too: they could replace the images that the nodes run.
	RegistryPort uint16
}

// Write replaces the named table with the rules.
func (c LocalCluster) Write(name string) error {
	return replace(name, func(t table) error {
		if c.Offline {
			c.isolate(t)
		} else {
			c.masquerade(t)
		}
		c.reserveGateway(t)
		if c.RegistryPort != 0 {
			c.reserveRegistry(t)
		}
		return nil
	})
}

// isolate lets nothing be forwarded to or from the bridge.
func (c LocalCluster) isolate(t table) {
	fromBridge := matchLink(expr.MetaKeyIIFNAME, c.Bridge)
	forward := t.chain("forward", nftables.ChainTypeFilter, nftables.ChainHookForward, filterPriority-10)
	t.rule(forward, fromBridge, matchOtherLink(expr.MetaKeyOIFNAME, c.Bridge), drop)
	t.rule(forward, matchLink(expr.MetaKeyOIFNAME, c.Bridge), matchOtherLink(expr.MetaKeyIIFNAME, c.Bridge), drop)

	// An offline node names the gateway as its resolver. Refusing it makes look-ups
	// fail at once, and keeps a resolver on the host from passing them on.
	const dnsPort = 53
	input := t.chain("input", nftables.ChainTypeFilter, nftables.ChainHookInput, filterPriority-10)
	t.rule(input, fromBridge, matchUDPPort(destination, dnsPort), rejectAsUnreachable)
	t.rule(input, fromBridge, matchTCPPort(destination, dnsPort), rejectWithReset)
}

// masquerade lets nodes connect outwards with the host's address, and lets only the replies in.
func (c LocalCluster) masquerade(t table) {
	toBridge := matchLink(expr.MetaKeyOIFNAME, c.Bridge)
	forward := t.chain("forward", nftables.ChainTypeFilter, nftables.ChainHookForward, filterPriority-10)
	t.rule(forward, toBridge, matchEstablishedOrRelated(), accept)
	t.rule(forward, toBridge, matchOtherLink(expr.MetaKeyIIFNAME, c.Bridge), drop)

	postrouting := t.chain("postrouting", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, sourceNATPriority)
	t.rule(postrouting, matchLeaving(c.Subnet), matchOtherLink(expr.MetaKeyOIFNAME, c.Bridge), []expr.Any{&expr.Masq{}})
}

// reserveGateway keeps the gateway's address, as a source of calls to the API, for root and
// the owner: a node without a config takes one only from that address. Other accounts get
// another source and are not refused, since they may have a talosconfig.
func (c LocalCluster) reserveGateway(t table) {
	toAPI := slices.Concat(matchLink(expr.MetaKeyOIFNAME, c.Bridge), matchSource(c.Gateway), matchTCPPort(destination, c.APIPort))
	translate := t.chain("api_source", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, sourceNATPriority-10)
	t.rule(translate, toAPI, matchUser(expr.CmpOpNeq, 0), matchUser(expr.CmpOpNeq, c.Owner), []expr.Any{
		&expr.Immediate{Register: 1, Data: otherAccounts.AsSlice()},
		&expr.NAT{Type: expr.NATTypeSourceNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: 1},
	})

	// This chain stops a connection that escapes the translation, as one does that reuses a
	// stale conntrack entry.
	check := t.chain("api_owner", nftables.ChainTypeFilter, nftables.ChainHookPostrouting, sourceNATPriority+10)
	t.rule(check, toAPI, matchUser(expr.CmpOpEq, 0), accept)
	t.rule(check, toAPI, matchUser(expr.CmpOpEq, c.Owner), accept)
	t.rule(check, toAPI, matchTCPFlags(syn, syn), drop)
}

func (c LocalCluster) reserveRegistry(t table) {
	output := t.chain("registry_owner", nftables.ChainTypeFilter, nftables.ChainHookOutput, filterPriority-10)
	for _, address := range []netip.Addr{netip.MustParseAddr("127.0.0.1"), c.Gateway} {
		t.rule(output, matchFamily(true), matchPrefix(destination, expr.CmpOpEq, netip.PrefixFrom(address, address.BitLen())), matchTCPPort(destination, c.RegistryPort),
			matchUser(expr.CmpOpNeq, 0), matchUser(expr.CmpOpNeq, c.Owner), rejectWithReset)
	}
}
