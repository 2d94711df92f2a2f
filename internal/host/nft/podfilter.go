//go:build linux

package nft

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// PodFilter says which new connections may leave and reach the pods on a bridge. All others are
// dropped, so a pod that it does not name has no network. Traffic between a pod and its own host is
// not forwarded, and so always passes.
type PodFilter struct {
	Bridge string
	// A connection between two pods of the bridge must be in both.
	Egress, Ingress []Connections
}

// Connections are those between some local pods and some peers.
type Connections struct {
	Pods, Peers []netip.Prefix
	// Ports are those of the destination. If there are none, every protocol matches.
	Ports []Ports
}

// Ports is a range of ports, in one IP protocol.
type Ports struct {
	Protocol    uint8
	First, Last uint16
}

// Write replaces the named table with the filter.
func (f PodFilter) Write(name string) error { return replace(name, f.fill) }

func (f PodFilter) fill(t table) error {
	// Services have been translated by now, and nothing has been masqueraded yet.
	forward := t.chain("forward", nftables.ChainTypeFilter, nftables.ChainHookForward, filterPriority)
	t.rule(forward, matchEstablishedOrRelated(), accept)
	// Unlike ARP, IPv6's neighbour discovery passes this chain.
	const solicitation, advertisement = 135, 136
	t.rule(forward, loadHeader(unix.IPPROTO_ICMPV6, 0, 1), inRange([]byte{solicitation}, []byte{advertisement}), accept)

	sets := prefixSets{table: t, made: map[string]*nftables.Set{}}
	for _, direction := range []struct {
		name        string
		link        expr.MetaKey
		pods, peers side
		allowed     []Connections
	}{{"egress", expr.MetaKeyIIFNAME, source, destination, f.Egress}, {"ingress", expr.MetaKeyOIFNAME, destination, source, f.Ingress}} {
		chain := t.conn.AddChain(&nftables.Chain{Table: t.Table, Name: direction.name})
		t.rule(forward, matchLink(direction.link, f.Bridge), []expr.Any{&expr.Verdict{Kind: expr.VerdictJump, Chain: chain.Name}})
		for _, allowed := range direction.allowed {
			for _, is4 := range []bool{true, false} {
				pods, peers := ofFamily(allowed.Pods, is4), ofFamily(allowed.Peers, is4)
				if len(pods) == 0 || len(peers) == 0 {
					continue
				}
				addresses := slices.Concat(sets.match(direction.pods, pods), sets.match(direction.peers, peers))
				for _, ports := range matchPorts(allowed.Ports) {
					t.rule(chain, addresses, ports, []expr.Any{&expr.Verdict{Kind: expr.VerdictReturn}})
				}
			}
		}
		t.rule(chain, []expr.Any{&expr.Counter{}}, drop)
	}
	return sets.err
}

func ofFamily(prefixes []netip.Prefix, is4 bool) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(prefixes), func(prefix netip.Prefix) bool { return prefix.Addr().Is4() != is4 })
}

// matchPorts returns a match for each range, or one that matches everything.
func matchPorts(all []Ports) [][]expr.Any {
	if len(all) == 0 {
		return [][]expr.Any{nil}
	}
	var matches [][]expr.Any
	for _, ports := range all {
		matches = append(matches, append(loadHeader(ports.Protocol, 2*uint32(destination), 2),
			inRange(binary.BigEndian.AppendUint16(nil, ports.First), binary.BigEndian.AppendUint16(nil, ports.Last))...))
	}
	return matches
}

func inRange(first, last []byte) []expr.Any {
	return []expr.Any{&expr.Cmp{Op: expr.CmpOpGte, Register: 1, Data: first}, &expr.Cmp{Op: expr.CmpOpLte, Register: 1, Data: last}}
}

// prefixSets makes one set for each distinct list of prefixes.
type prefixSets struct {
	table
	made map[string]*nftables.Set
	err  error
}

// match takes prefixes of one family, and at least one.
func (s *prefixSets) match(which side, prefixes []netip.Prefix) []expr.Any {
	is4 := prefixes[0].Addr().Is4()
	if len(prefixes) == 1 {
		return append(matchFamily(is4), matchPrefix(which, expr.CmpOpEq, prefixes[0])...)
	}
	var key []byte
	for _, prefix := range prefixes {
		key = append(prefix.AppendTo(key), ' ')
	}
	if s.made[string(key)] == nil {
		set, err := s.set(fmt.Sprintf("set%d_", len(s.made)), is4, prefixes)
		s.made[string(key)], s.err = set, errors.Join(s.err, err)
	}
	return matchSet(which, s.made[string(key)])
}
