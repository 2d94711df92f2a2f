//go:build linux

package nft

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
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
func (s Steering) Write(name string) error { return replace(name, s.fill) }

func (s Steering) fill(t table) error {
	prerouting := t.chain("kubespan_prerouting", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, filterPriority)
	outgoing := t.chain("kubespan_outgoing", nftables.ChainTypeRoute, nftables.ChainHookOutput, filterPriority)

	t.rule(prerouting, matchMark(s.OwnMark, s.Mask), accept)
	t.rule(outgoing, matchMark(s.OwnMark, s.Mask), accept)
	t.rule(outgoing, matchLink(expr.MetaKeyOIFNAME, "lo"), accept)
	passPorts := func(match []expr.Any) {
		for _, port := range s.DirectPorts {
			t.rule(outgoing, match, matchTCPPort(source, port), accept)
			t.rule(outgoing, match, matchTCPPort(destination, port), accept)
		}
	}
	for _, addr := range s.Exempt {
		t.rule(outgoing, matchSource(addr), accept)
	}
	for _, addr := range s.DirectSources {
		passPorts(matchSource(addr))
	}
	for _, is4 := range []bool{true, false} {
		direct, err1 := t.set("direct", is4, s.DirectHosts)
		peers, err2 := t.set("peers", is4, s.Destinations)
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
		passPorts(matchSet(destination, direct))
		toTunnel := matchSet(destination, peers)
		for _, chain := range []*nftables.Chain{outgoing, prerouting} {
			t.rule(chain, toTunnel, clampMSS(s.MTU, is4))
			t.rule(chain, toTunnel, setMark(s.Mark))
		}
	}
	return nil
}

// clampMSS limits TCP's segment size to fit the tunnel's MTU. A socket sizes its
// segments for the route that it found before the packet was marked. The kernel only
// ever lowers the value.
func clampMSS(mtu int, is4 bool) []expr.Any {
	const mssOption = 2
	headers := 60
	if is4 {
		headers = 40
	}
	return append(matchTCPFlags(syn|rst, syn),
		&expr.Immediate{Register: 1, Data: binary.BigEndian.AppendUint16(nil, uint16(mtu-headers))},
		&expr.Exthdr{SourceRegister: 1, Op: expr.ExthdrOpTcpopt, Type: mssOption, Offset: 2, Len: 2},
	)
}
