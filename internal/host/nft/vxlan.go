//go:build linux

package nft

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// VXLANFilter lets a tunnel take packets only from its peers. The host's other
// tunnels may use the same port under another ID, and are left alone.
type VXLANFilter struct {
	Port uint16
	ID   uint32
	// Bridge and Tunnel are the links on which pods' packets arrive. Those are matched by
	// link, because a pod can forge its source address.
	Bridge, Tunnel string
	// Own are the addresses by which the peers know this host. A peer blocks its pods'
	// tunnel packets only to these addresses, so the tunnel accepts packets at no other.
	Own   []netip.Addr
	Peers []netip.Addr
}

// Write replaces the named table with the filter.
func (f VXLANFilter) Write(name string) error {
	conn, table := begin(name)
	conn.AddTable(table)
	chain := func(name string, hook *nftables.ChainHook) *nftables.Chain {
		return conn.AddChain(&nftables.Chain{Table: table, Name: name, Type: nftables.ChainTypeFilter, Hooknum: hook, Priority: nftables.ChainPriorityFilter})
	}
	input, forward, add := chain("input", nftables.ChainHookInput), chain("forward", nftables.ChainHookForward), ruleAdder(conn)

	const portOffset, idOffset = 2, 12
	toPort := []expr.Any{
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, equals([]byte{unix.IPPROTO_UDP}),
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: portOffset, Len: 2}, equals(binary.BigEndian.AppendUint16(nil, f.Port)),
	}
	withID := []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: idOffset, Len: 3}, equals(binary.BigEndian.AppendUint32(nil, f.ID)[1:]),
	}
	// Pods' packets are dropped whatever their VXLAN ID: with segmentation offload, a rule
	// sees only the first of several packets.
	fromBridge := matchLink(expr.MetaKeyIIFNAME, f.Bridge)
	add(input, toPort, fromBridge, drop)
	add(input, toPort, matchLink(expr.MetaKeyIIFNAME, f.Tunnel), drop)

	for _, is4 := range []bool{true, false} {
		own, err1 := addSet(conn, table, "own", is4, hostPrefixes(f.Own))
		peers, err2 := addSet(conn, table, "peers", is4, hostPrefixes(f.Peers))
		if err := errors.Join(err1, err2); err != nil {
			return fmt.Errorf("write nftables table %s: %w", name, err)
		}
		add(input, toPort, matchSet(source, peers), matchSet(destination, own), accept)
		// Do not forward tunnel packets from others to a peer: masquerading would give them
		// this host's address, which the peers trust.
		add(forward, toPort, fromBridge, matchSet(destination, peers), drop)
		add(forward, toPort, matchSet(source, peers), accept)
		add(forward, toPort, withID, matchSet(destination, peers), drop)
	}
	add(input, toPort, withID, drop)

	if err := conn.Flush(); err != nil {
		return fmt.Errorf("write nftables table %s: %w", name, err)
	}
	return nil
}

func hostPrefixes(addrs []netip.Addr) []netip.Prefix {
	prefixes := make([]netip.Prefix, len(addrs))
	for i, addr := range addrs {
		prefixes[i] = netip.PrefixFrom(addr, addr.BitLen())
	}
	return prefixes
}
