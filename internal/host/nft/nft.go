//go:build linux

// Package nft keeps Thole's own nftables tables. Each is of the inet family and
// is replaced whole, in one transaction. Other tables are only ever removed, when
// the ledger says that a program of the node made them.
package nft

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// maxTransaction is the size of the netlink send buffer: enough for the addresses of
// the largest cluster.
const maxTransaction = 8 << 20

// Remove deletes a table, if it exists.
func Remove(name string) error {
	conn, _ := begin(name)
	// The two errors are those of a kernel without nftables, which has no table either.
	if err := conn.Flush(); err != nil && !errors.Is(err, unix.EPROTONOSUPPORT) && !errors.Is(err, unix.EOPNOTSUPP) {
		return fmt.Errorf("remove nftables table %s: %w", name, err)
	}
	return nil
}

// Masquerade makes a table that gives packets from the subnets the host's
// address when they leave them.
func Masquerade(name string, subnets []netip.Prefix) error {
	conn, table := begin(name)
	conn.AddTable(table)
	chain := conn.AddChain(&nftables.Chain{
		Table: table, Name: "postrouting", Type: nftables.ChainTypeNAT, Hooknum: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityNATSource,
	})
	for _, subnet := range subnets {
		multicast := netip.MustParsePrefix("ff00::/8")
		if subnet.Addr().Is4() {
			multicast = netip.MustParsePrefix("224.0.0.0/4")
		}
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: slices.Concat(
			matchFamily(subnet.Addr().Is4()),
			matchPrefix(source, expr.CmpOpEq, subnet),
			matchPrefix(destination, expr.CmpOpNeq, subnet),
			matchPrefix(destination, expr.CmpOpNeq, multicast),
			[]expr.Any{&expr.Masq{FullyRandom: true}},
		)})
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("write nftables table %s: %w", name, err)
	}
	return nil
}

// begin starts a transaction in which the table does not exist.
func begin(name string) (*nftables.Conn, *nftables.Table) {
	// New can fail only for a connection made with AsLasting.
	conn, _ := nftables.New(nftables.WithSockOptions(func(socket *netlink.Conn) error { return socket.SetWriteBuffer(maxTransaction) }))
	table := &nftables.Table{Name: name, Family: nftables.TableFamilyINet}
	// Adding the table first makes the deletion succeed whether or not it existed.
	conn.DelTable(conn.AddTable(table))
	return conn, table
}

var (
	accept = []expr.Any{&expr.Verdict{Kind: expr.VerdictAccept}}
	drop   = []expr.Any{&expr.Verdict{Kind: expr.VerdictDrop}}
)

// ruleAdder returns a function that appends a rule, given in parts, to a chain.
func ruleAdder(conn *nftables.Conn) func(*nftables.Chain, ...[]expr.Any) {
	return func(chain *nftables.Chain, parts ...[]expr.Any) {
		conn.AddRule(&nftables.Rule{Table: chain.Table, Chain: chain, Exprs: slices.Concat(parts...)})
	}
}

func matchLink(key expr.MetaKey, name string) []expr.Any {
	return []expr.Any{&expr.Meta{Key: key, Register: 1}, equals([]byte(name + "\x00"))}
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
	return []expr.Any{&expr.Meta{Key: expr.MetaKeyNFPROTO, Register: 1}, &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{family}}}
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

// Exists reports whether a table is there.
func Exists(name string) bool {
	_, err := new(nftables.Conn).ListTableOfFamily(name, nftables.TableFamilyINet)
	return err == nil
}
