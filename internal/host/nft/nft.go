//go:build linux

// Package nft keeps Thole's own nftables tables. Each is of the inet family and
// is changed in one transaction. Other tables are only ever removed, when
// the ledger says that a program of the node made them.
//
// Rules are sent by netlink and not through the nft program. So a host needs no such
// program, no text is ever parsed as a rule, and the tables do not depend on the host's
// version of nft, whose sets can crash the older nft in kube-proxy's image.
package nft

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/tholepin/thole/internal/host/links"
)

// maxTransaction is the size of the netlink buffers: enough for the addresses and policies of
// the largest cluster, and for the kernel's answer to each of their messages.
const maxTransaction = 64 << 20

// Remove deletes a table, if it exists.
func Remove(name string) error {
	// The two errors are those of a kernel without nftables, which has no table either.
	if err := begin(name).conn.Flush(); err != nil && !errors.Is(err, unix.EPROTONOSUPPORT) && !errors.Is(err, unix.EOPNOTSUPP) {
		return fmt.Errorf("remove nftables table %s: %w", name, err)
	}
	return nil
}

// replace replaces the named table, in one transaction, with what fill adds to it.
func replace(name string, fill func(table) error) error {
	t := begin(name)
	t.conn.AddTable(t.Table)
	err := fill(t)
	if err == nil {
		err = t.conn.Flush()
	}
	if err != nil {
		return fmt.Errorf("write nftables table %s: %w", name, err)
	}
	return nil
}

// table is a table in a transaction that has not been sent.
type table struct {
	*nftables.Table
	conn *nftables.Conn
}

// chain adds a base chain whose policy is accept.
func (t table) chain(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority nftables.ChainPriority) *nftables.Chain {
	return t.conn.AddChain(&nftables.Chain{Table: t.Table, Name: name, Type: kind, Hooknum: hook, Priority: &priority})
}

// rule appends a rule, given in parts, to a chain.
func (t table) rule(chain *nftables.Chain, parts ...[]expr.Any) {
	t.conn.AddRule(&nftables.Rule{Table: t.Table, Chain: chain, Exprs: slices.Concat(parts...)})
}

func connect() *nftables.Conn {
	// New can fail only for a connection made with AsLasting.
	conn, _ := nftables.New(nftables.WithSockOptions(func(socket *netlink.Conn) error {
		return errors.Join(socket.SetWriteBuffer(maxTransaction), socket.SetReadBuffer(maxTransaction))
	}))
	return conn
}

// begin starts a transaction in which the table does not exist.
func begin(name string) table {
	conn := connect()
	t := table{&nftables.Table{Name: name, Family: nftables.TableFamilyINet}, conn}
	// Adding the table first makes the deletion succeed whether or not it existed.
	conn.DelTable(conn.AddTable(t.Table))
	return t
}

// Exists reports whether a table is there.
func Exists(name string) bool {
	_, err := new(nftables.Conn).ListTableOfFamily(name, nftables.TableFamilyINet)
	return err == nil
}

// WatchTables calls changed once it is listening, and whenever a table is
// deleted, as all are when a firewall reloads.
func WatchTables(ctx context.Context, changed func()) error {
	deletion := func(message syscall.NetlinkMessage) bool {
		return message.Header.Type == unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_DELTABLE
	}
	return fmt.Errorf("watch nftables: %w", links.Watch(ctx, unix.NETLINK_NETFILTER, []uint{unix.NFNLGRP_NFTABLES}, deletion, changed))
}
