//go:build linux

package nft

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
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
func (f VXLANFilter) Write(name string) error { return replace(name, f.fill) }

const peersSet = "peers"

// ChangePeers takes addresses out of the Peers of a filter that has been written, and adds others.
// It takes the same time however many there are.
func ChangePeers(name string, removed, added []netip.Addr) error {
	t := table{&nftables.Table{Name: name, Family: nftables.TableFamilyINet}, connect()}
	var errs []error
	for _, is4 := range []bool{true, false} {
		set := t.newSet(peersSet, is4)
		errs = append(errs, inChunks(set, addressElements(is4, removed), t.conn.SetDeleteElements), inChunks(set, addressElements(is4, added), t.conn.SetAddElements))
	}
	if err := errors.Join(append(errs, t.conn.Flush())...); err != nil {
		return fmt.Errorf("change nftables table %s: %w", name, err)
	}
	return nil
}

func (f VXLANFilter) fill(t table) error {
	input := t.chain("input", nftables.ChainTypeFilter, nftables.ChainHookInput, filterPriority)
	forward := t.chain("forward", nftables.ChainTypeFilter, nftables.ChainHookForward, filterPriority)

	const idOffset = 12
	toPort := matchUDPPort(destination, f.Port)
	withID := []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: idOffset, Len: 3}, equals(binary.BigEndian.AppendUint32(nil, f.ID)[1:]),
	}
	// Pods' packets are dropped whatever their VXLAN ID: with segmentation offload, a rule
	// sees only the first of several packets.
	fromBridge := matchLink(expr.MetaKeyIIFNAME, f.Bridge)
	t.rule(input, toPort, fromBridge, drop)
	t.rule(input, toPort, matchLink(expr.MetaKeyIIFNAME, f.Tunnel), drop)

	for _, is4 := range []bool{true, false} {
		own, err1 := t.addressSet("own", is4, f.Own)
		peers, err2 := t.addressSet(peersSet, is4, f.Peers)
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
		t.rule(input, toPort, matchSet(source, peers), matchSet(destination, own), accept)
		// Do not forward tunnel packets from others to a peer: masquerading would give them
		// this host's address, which the peers trust.
		t.rule(forward, toPort, fromBridge, matchSet(destination, peers), drop)
		t.rule(forward, toPort, matchSet(source, peers), accept)
		t.rule(forward, toPort, withID, matchSet(destination, peers), drop)
	}
	t.rule(input, toPort, withID, drop)
	return nil
}
