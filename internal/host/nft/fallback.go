//go:build linux

package nft

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// FallbackDNAT is a fallback DNAT rule: it sends a TCP Service's traffic to Backend until
// kube-proxy or its replacement has a rule for that Service.
type FallbackDNAT struct{ Service, Backend netip.AddrPort }

// Write puts the rule in an existing table, replacing the previous one. It runs after
// other programs' DNAT rules, and the first match wins. It skips a Service address
// that is assigned to the host, as it is under IPVS.
func (s FallbackDNAT) Write(name string) error {
	conn := new(nftables.Conn)
	table := &nftables.Table{Name: name, Family: nftables.TableFamilyINet}
	chain := conn.AddChain(&nftables.Chain{
		Table: table, Name: "standby", Type: nftables.ChainTypeNAT, Hooknum: nftables.ChainHookPrerouting,
		Priority: nftables.ChainPriorityRef(*nftables.ChainPriorityNATDest + 50),
	})
	conn.FlushChain(chain)

	is4, family := s.Service.Addr().Is4(), uint32(unix.NFPROTO_IPV6)
	if is4 {
		family = unix.NFPROTO_IPV4
	}
	toService := slices.Concat(matchFamily(is4),
		[]expr.Any{loadAddress(destination, is4), equals(s.Service.Addr().AsSlice())}, matchPort(destination, s.Service.Port()))
	conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: slices.Concat(toService, []expr.Any{
		&expr.Fib{Register: 1, FlagDADDR: true, ResultADDRTYPE: true},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: word(unix.RTN_LOCAL)},
		&expr.Immediate{Register: 1, Data: s.Backend.Addr().AsSlice()},
		&expr.Immediate{Register: 2, Data: binaryutil.BigEndian.PutUint16(s.Backend.Port())},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: family, RegAddrMin: 1, RegProtoMin: 2, Specified: true},
	})})
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("write the standby for %s in nftables table %s: %w", s.Service, name, err)
	}
	return nil
}
