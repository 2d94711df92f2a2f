//go:build linux

package nft

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

var (
	accept = []expr.Any{&expr.Verdict{Kind: expr.VerdictAccept}}
	drop   = []expr.Any{&expr.Verdict{Kind: expr.VerdictDrop}}

	rejectAsUnreachable = []expr.Any{&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_PORT_UNREACH}}
	rejectWithReset     = []expr.Any{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}}
)

// The priorities that nft calls raw, filter and srcnat. A chain with a lower one runs first.
const (
	rawPriority       nftables.ChainPriority = -300
	filterPriority    nftables.ChainPriority = 0
	sourceNATPriority nftables.ChainPriority = 100
)

// The flags of a TCP header.
const (
	syn = 0x02
	rst = 0x04
)

func matchLink(key expr.MetaKey, name string) []expr.Any {
	return matchMeta(key, expr.CmpOpEq, []byte(name+"\x00"))
}

func matchOtherLink(key expr.MetaKey, name string) []expr.Any {
	return matchMeta(key, expr.CmpOpNeq, []byte(name+"\x00"))
}

func matchMeta(key expr.MetaKey, op expr.CmpOp, value []byte) []expr.Any {
	return []expr.Any{&expr.Meta{Key: key, Register: 1}, &expr.Cmp{Op: op, Register: 1, Data: value}}
}

// matchUser compares the user of a packet's socket. A packet without a socket never matches.
func matchUser(op expr.CmpOp, uid uint32) []expr.Any {
	return matchMeta(expr.MetaKeySKUID, op, word(uid))
}

func matchEstablishedOrRelated() []expr.Any {
	return []expr.Any{
		&expr.Ct{Key: expr.CtKeySTATE, Register: 1},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: word(expr.CtStateBitESTABLISHED | expr.CtStateBitRELATED), Xor: word(0)},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: word(0)},
	}
}

type side int

const (
	source side = iota
	destination
)

func matchFamily(is4 bool) []expr.Any {
	family := byte(unix.NFPROTO_IPV6)
	if is4 {
		family = unix.NFPROTO_IPV4
	}
	return matchMeta(expr.MetaKeyNFPROTO, expr.CmpOpEq, []byte{family})
}

// loadAddress puts one of a packet's addresses in the first register.
func loadAddress(which side, is4 bool) *expr.Payload {
	offset, size := uint32(8), uint32(net.IPv6len)
	if is4 {
		offset, size = 12, net.IPv4len
	}
	if which == destination {
		offset += size
	}
	return &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: size}
}

func matchPrefix(which side, op expr.CmpOp, prefix netip.Prefix) []expr.Any {
	load := loadAddress(which, prefix.Addr().Is4())
	return []expr.Any{
		load,
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: load.Len, Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen()), Xor: make([]byte, load.Len)},
		&expr.Cmp{Op: op, Register: 1, Data: prefix.Masked().Addr().AsSlice()},
	}
}

// matchLeaving matches the packets from a subnet to an address outside it.
func matchLeaving(subnet netip.Prefix) []expr.Any {
	return slices.Concat(matchFamily(subnet.Addr().Is4()), matchPrefix(source, expr.CmpOpEq, subnet), matchPrefix(destination, expr.CmpOpNeq, subnet))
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

// loadHeader matches a transport protocol, and puts a part of its header in the first register.
func loadHeader(protocol byte, offset, size uint32) []expr.Any {
	return append(matchMeta(expr.MetaKeyL4PROTO, expr.CmpOpEq, []byte{protocol}),
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: size})
}

func matchTCPPort(which side, port uint16) []expr.Any {
	return append(loadHeader(unix.IPPROTO_TCP, 2*uint32(which), 2), equals(binary.BigEndian.AppendUint16(nil, port)))
}

func matchUDPPort(which side, port uint16) []expr.Any {
	return append(loadHeader(unix.IPPROTO_UDP, 2*uint32(which), 2), equals(binary.BigEndian.AppendUint16(nil, port)))
}

// matchTCPFlags matches the TCP packets that, of the flags in mask, have exactly those in set.
func matchTCPFlags(mask, set byte) []expr.Any {
	const flagsOffset = 13
	return append(loadHeader(unix.IPPROTO_TCP, flagsOffset, 1),
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 1, Mask: []byte{mask}, Xor: []byte{0}}, equals([]byte{set}))
}
