//go:build linux

package nft

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/tholepin/thole/internal/host/links"
)

// Steering marks the packets that are to go through a tunnel.
type Steering struct {
	// Packets for Destinations get the bits of Mark, unless their mark under Mask is
	// OwnMark, which is on the tunnel's own encrypted packets.
	Mark, OwnMark, Mask uint32
	MTU                 int
	Destinations        []netip.Prefix

	// The host's own TCP packets to DirectHosts, or from DirectSources, stay
	// unmarked if either of their ports is one of DirectPorts.
	DirectHosts   []netip.Prefix
	DirectSources []netip.Addr
	DirectPorts   []uint16
	// Exempt are addresses of the host whose packets all stay unmarked.
	Exempt []netip.Addr
}

// Write replaces the named table with one that marks the packets.
func (s Steering) Write(name string) error {
	conn, table := begin(name)
	conn.AddTable(table)
	prerouting := conn.AddChain(&nftables.Chain{
		Table: table, Name: "kubespan_prerouting", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityFilter,
	})
	outgoing := conn.AddChain(&nftables.Chain{
		Table: table, Name: "kubespan_outgoing", Type: nftables.ChainTypeRoute, Hooknum: nftables.ChainHookOutput, Priority: nftables.ChainPriorityFilter,
	})
	add := ruleAdder(conn)

	add(prerouting, matchMark(s.OwnMark, s.Mask), accept)
	add(outgoing, matchMark(s.OwnMark, s.Mask), accept)
	add(outgoing, matchLink(expr.MetaKeyOIFNAME, "lo"), accept)
	passPorts := func(match []expr.Any) {
		for _, port := range s.DirectPorts {
			add(outgoing, match, matchPort(source, port), accept)
			add(outgoing, match, matchPort(destination, port), accept)
		}
	}
	for _, addr := range s.Exempt {
		add(outgoing, matchSource(addr), accept)
	}
	for _, addr := range s.DirectSources {
		passPorts(matchSource(addr))
	}
	for _, is4 := range []bool{true, false} {
		toDirect, err1 := matchDestinations(conn, table, "direct", is4, s.DirectHosts)
		toTunnel, err2 := matchDestinations(conn, table, "peers", is4, s.Destinations)
		if err := errors.Join(err1, err2); err != nil {
			return fmt.Errorf("write nftables table %s: %w", name, err)
		}
		passPorts(toDirect)
		add(outgoing, toTunnel, clampMSS(s.MTU, is4))
		add(outgoing, toTunnel, setMark(s.Mark))
		add(prerouting, toTunnel, setMark(s.Mark))
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("write nftables table %s: %w", name, err)
	}
	return nil
}

// matchDestinations adds a set with one family's prefixes, and matches on it.
func matchDestinations(conn *nftables.Conn, table *nftables.Table, name string, is4 bool, prefixes []netip.Prefix) ([]expr.Any, error) {
	set, err := addSet(conn, table, name, is4, prefixes)
	return matchSet(destination, set), err
}

func matchSource(addr netip.Addr) []expr.Any {
	return append(matchFamily(addr.Is4()), loadAddress(source, addr.Is4()), equals(addr.AsSlice()))
}

func equals(data []byte) *expr.Cmp { return &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: data} }

func word(value uint32) []byte { return binary.NativeEndian.AppendUint32(nil, value) }

// loadMark puts (mark AND mask) XOR flip in the first register.
func loadMark(mask, flip uint32) []expr.Any {
	return []expr.Any{&expr.Meta{Key: expr.MetaKeyMARK, Register: 1}, &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: word(mask), Xor: word(flip)}}
}

func matchMark(mark, mask uint32) []expr.Any { return append(loadMark(mask, 0), equals(word(mark))) }

func setMark(bits uint32) []expr.Any {
	return append(loadMark(^bits, bits), &expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: 1})
}

// loadTCP matches TCP, and puts a part of its header in the first register.
func loadTCP(offset, size uint32) []expr.Any {
	return []expr.Any{
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, equals([]byte{unix.IPPROTO_TCP}),
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: size},
	}
}

func matchPort(which side, port uint16) []expr.Any {
	return append(loadTCP(2*uint32(which), 2), equals(binary.BigEndian.AppendUint16(nil, port)))
}

// clampMSS limits TCP's segment size to fit the tunnel's MTU. A socket sizes its
// segments for the route that it found before the packet was marked. The kernel only
// ever lowers the value.
func clampMSS(mtu int, is4 bool) []expr.Any {
	const flagsOffset, syn, rst, mssOption = 13, 0x02, 0x04, 2
	headers := 60
	if is4 {
		headers = 40
	}
	return append(loadTCP(flagsOffset, 1),
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 1, Mask: []byte{syn | rst}, Xor: []byte{0}}, equals([]byte{syn}),
		&expr.Immediate{Register: 1, Data: binary.BigEndian.AppendUint16(nil, uint16(mtu-headers))},
		&expr.Exthdr{SourceRegister: 1, Op: expr.ExthdrOpTcpopt, Type: mssOption, Offset: 2, Len: 2},
	)
}

// WatchTables calls changed once it is listening, and whenever a table is
// deleted, as all are when a firewall reloads.
func WatchTables(ctx context.Context, changed func()) error {
	deletion := func(message syscall.NetlinkMessage) bool {
		return message.Header.Type == unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_DELTABLE
	}
	return fmt.Errorf("watch nftables: %w", links.Watch(ctx, unix.NETLINK_NETFILTER, []uint{unix.NFNLGRP_NFTABLES}, deletion, changed))
}
