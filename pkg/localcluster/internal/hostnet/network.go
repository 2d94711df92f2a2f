//go:build linux

// Package hostnet is a local cluster's network as the host sees it: a bridge, a
// veth pair for each node, and firewall rules.
//
// Every name follows from the bridge's, so teardown needs no other state.
// Making and removing are both idempotent. An offline network is closed by a
// rule of its own, because something else may have turned forwarding on.
package hostnet

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
)

// MaxNodes keeps a port's name within the kernel's 15 bytes.
const MaxNodes = 999

// Network describes one cluster's network.
type Network struct {
	// Bridge also names the nftables table.
	Bridge  string       `json:"bridge"`
	Subnet  netip.Prefix `json:"subnet"`
	MTU     int          `json:"mtu"`
	Offline bool         `json:"offline"`
	// IPv6 gives the nodes a second address, which reaches only each other.
	IPv6 bool `json:"ipv6,omitempty"`
}

// IPv6Of returns the IPv6 address that goes with a node's IPv4 one: 10.5.0.2
// has fd74:686f:6c65:a05::2.
func IPv6Of(addr netip.Addr) netip.Prefix {
	v4 := addr.As4()
	return netip.PrefixFrom(netip.AddrFrom16([16]byte{0xfd, 0x74, 0x68, 0x6f, 0x6c, 0x65, v4[0], v4[1], 14: v4[2], 15: v4[3]}), 64)
}

// Gateway returns the host's address on the bridge.
func (n Network) Gateway() netip.Addr { return n.Subnet.Addr().Next() }

// Port returns the name of the host's end of a node's veth pair.
func (n Network) Port(node int) string { return fmt.Sprintf("%sn%d", n.Bridge, node) }

// PortOf is Port for the node that has an address.
func (n Network) PortOf(address netip.Addr) string {
	return n.Port(int(number(address) - number(n.Gateway())))
}

func number(address netip.Addr) uint32 { return binary.BigEndian.Uint32(address.AsSlice()) }

// Move returns the address that is at the same place in another subnet of the same size, also for
// one from IPv6Of. Any other address stays.
func Move(address netip.Addr, from, to netip.Prefix) netip.Addr {
	if bytes := address.As16(); address.Is6() {
		v4 := netip.AddrFrom4([4]byte{bytes[6], bytes[7], bytes[14], bytes[15]})
		if IPv6Of(v4).Addr() == address {
			return IPv6Of(Move(v4, from, to)).Addr()
		}
	}
	if !from.Contains(address) {
		return address
	}
	moved, _ := netip.AddrFromSlice(binary.BigEndian.AppendUint32(nil, number(address)-number(from.Addr())+number(to.Addr())))
	return moved
}

// hardwareAddr follows from the IP address, so that neighbours' ARP caches stay
// right across a restart.
func hardwareAddr(addr netip.Addr) net.HardwareAddr {
	b := addr.As16()
	return append(net.HardwareAddr{0x02, 0x74}, b[12:]...)
}

// Use is a subnet that is taken, and by what.
type Use struct {
	Subnet netip.Prefix
	By     string
}

// CheckSubnet returns an error if a subnet is unusable, or too small for that many nodes.
func CheckSubnet(subnet netip.Prefix, nodes int) error {
	const reserved = 3 // The network, the gateway and the broadcast address.
	switch {
	case !subnet.Addr().Is4():
		return fmt.Errorf("subnet %s: only IPv4 is supported; nodes also get IPv6 addresses when a config patch gives pods or Services an IPv6 subnet", subnet)
	case subnet != subnet.Masked():
		return fmt.Errorf("subnet %s: has host bits set; did you mean %s?", subnet, subnet.Masked())
	case !subnet.Addr().IsGlobalUnicast():
		return fmt.Errorf("subnet %s: not a unicast range", subnet)
	case int64(1)<<(32-subnet.Bits()) < int64(nodes)+reserved:
		return fmt.Errorf("subnet %s: too small for a gateway and %d nodes", subnet, nodes)
	}
	return nil
}

// ChooseSubnet returns want if it is free or, if want is zero, the first free
// /24 from 10.5.0.0. It stops short of 10.96.0.0, the default Service subnet.
func ChooseSubnet(want netip.Prefix, taken []Use) (netip.Prefix, error) {
	firstOverlap := func(p netip.Prefix) int {
		return slices.IndexFunc(taken, func(u Use) bool { return u.Subnet.Overlaps(p) })
	}
	if want.IsValid() {
		if i := firstOverlap(want); i >= 0 {
			return netip.Prefix{}, fmt.Errorf("subnet %s: overlaps %s of %s; choose another", want, taken[i].Subnet, taken[i].By)
		}
		return want, nil
	}
	for i := 5 << 8; i < 96<<8; i++ {
		p := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, byte(i >> 8), byte(i), 0}), 24)
		if firstOverlap(p) < 0 {
			return p, nil
		}
	}
	return netip.Prefix{}, errors.New("choose a subnet: the host has routes to all of 10.5.0.0 to 10.95.255.255; name a free CIDR")
}
