//go:build linux

package links

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// VXLAN is a tunnel link with a fixed table of peers. It learns nothing from
// the packets that it gets.
type VXLAN struct {
	Name     string
	ID, Port int
	MTU      int
	Local    TunnelEnd
	Peers    []TunnelEnd
}

// TunnelEnd is one end of a tunnel.
type TunnelEnd struct {
	// Host is the address that encapsulated packets go to.
	Host netip.Addr
	MAC  [6]byte
	// Subnets are routed to this end, which uses the first address of each as its own.
	Subnets []netip.Prefix
	// Direct routes a peer's IPv4 subnet to its Host, which must be on a network of this host, and
	// not through the tunnel. Such a route has the tunnel's address as its source, and so the kernel
	// removes it with the link. It would keep one for IPv6.
	Direct bool
}

// Converge makes the link, its routes and its neighbours match, from any state.
func (v VXLAN) Converge() error {
	link, err := v.ensureLink()
	if err == nil {
		err = errors.Join(v.setAddresses(link), v.setNeighbours(link), v.setRoutes(link))
	}
	if err != nil {
		return fmt.Errorf("set up link %s: %w", v.Name, err)
	}
	return nil
}

// Change replaces some peers of a link that has been converged. Unlike Converge, it takes the same
// time however many peers there are. It does not read v.Peers.
func (v VXLAN) Change(removed, added []TunnelEnd) error {
	link, err := netlink.LinkByName(v.Name)
	if err == nil {
		err = errors.Join(convergeNeighbours(link, neighboursOf(removed), neighboursOf(added)), v.convergeRoutes(link, routesOf(removed), routesOf(added)))
	}
	if err != nil {
		return fmt.Errorf("change the peers of link %s: %w", v.Name, err)
	}
	return nil
}

func (v VXLAN) ensureLink() (netlink.Link, error) {
	link, err := find(v.Name)
	if err != nil {
		return nil, err
	}
	if current, ok := link.(*netlink.Vxlan); link != nil && (!ok || toAddr(current.SrcAddr) != v.Local.Host || !bytes.Equal(current.HardwareAddr, v.Local.MAC[:])) {
		if err := netlink.LinkDel(link); err != nil {
			return nil, err
		}
		link = nil
	}
	if link == nil {
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.MTU, attrs.HardwareAddr = v.Name, v.MTU, v.Local.MAC[:]
		link = &netlink.Vxlan{LinkAttrs: attrs, VxlanId: v.ID, Port: v.Port, SrcAddr: v.Local.Host.AsSlice()}
		if err := netlink.LinkAdd(link); err != nil {
			return nil, err
		}
	}
	return link, setUp(link, v.MTU)
}

// setAddresses gives the host a source address from which replies come back
// through the tunnel.
func (v VXLAN) setAddresses(link netlink.Link) error {
	var wanted []netip.Prefix
	for _, subnet := range v.Local.Subnets {
		wanted = append(wanted, netip.PrefixFrom(subnet.Addr(), subnet.Addr().BitLen()))
	}
	return setAddresses(link, wanted)
}

func setAddresses(link netlink.Link, prefixes []netip.Prefix) error {
	listed, err := netlink.AddrList(link, netlink.FAMILY_ALL)
	if err != nil {
		return err
	}
	have, want := set[netip.Prefix]{}, set[netip.Prefix]{}
	for _, address := range listed {
		if prefix := toPrefix(address.IPNet); !prefix.Addr().IsLinkLocalUnicast() {
			have[prefix] = true
		}
	}
	for _, prefix := range prefixes {
		want[prefix] = true
	}
	return converge(have, want,
		func(prefix netip.Prefix) error { return netlink.AddrDel(link, &netlink.Addr{IPNet: toIPNet(prefix)}) },
		func(prefix netip.Prefix) error {
			address := &netlink.Addr{IPNet: toIPNet(prefix), Flags: unix.IFA_F_NODAD}
			if prefix.Addr().IsLoopback() {
				address.Scope = unix.RT_SCOPE_HOST
			}
			return netlink.AddrReplace(link, address)
		})
}

// neighbour is an entry of the ARP or NDP table or, if bridge is true, of the
// forwarding database, which maps hardware addresses to hosts.
type neighbour struct {
	bridge bool
	addr   netip.Addr
	mac    [6]byte
}

func (v VXLAN) setNeighbours(link netlink.Link) error {
	have := set[neighbour]{}
	for _, family := range []int{unix.AF_BRIDGE, unix.AF_INET, unix.AF_INET6} {
		listed, err := netlink.NeighList(link.Attrs().Index, family)
		if err != nil {
			return err
		}
		for _, entry := range listed {
			if entry.State&netlink.NUD_PERMANENT != 0 && len(entry.HardwareAddr) == 6 {
				have[neighbour{family == unix.AF_BRIDGE, toAddr(entry.IP), [6]byte(entry.HardwareAddr)}] = true
			}
		}
	}
	return convergeNeighbours(link, have, neighboursOf(v.Peers))
}

func neighboursOf(peers []TunnelEnd) set[neighbour] {
	all := set[neighbour]{}
	for _, peer := range peers {
		all[neighbour{true, peer.Host, peer.MAC}] = true
		for _, subnet := range peer.Subnets {
			all[neighbour{false, subnet.Addr(), peer.MAC}] = true
		}
	}
	return all
}

func convergeNeighbours(link netlink.Link, have, want set[neighbour]) error {
	entry := func(n neighbour) *netlink.Neigh {
		entry := &netlink.Neigh{LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT, IP: n.addr.AsSlice(), HardwareAddr: net.HardwareAddr(n.mac[:])}
		if n.bridge {
			entry.Family, entry.Flags = unix.AF_BRIDGE, netlink.NTF_SELF
		}
		return entry
	}
	return converge(have, want,
		func(n neighbour) error { return netlink.NeighDel(entry(n)) },
		func(n neighbour) error { return netlink.NeighSet(entry(n)) })
}

// peerRoute leads through the tunnel, unless direct is the peer's host.
type peerRoute struct {
	subnet netip.Prefix
	direct netip.Addr
}

// source returns the tunnel's own IPv4 address, if it has one.
func (v VXLAN) source() netip.Addr {
	for _, subnet := range v.Local.Subnets {
		if subnet.Addr().Is4() {
			return subnet.Addr()
		}
	}
	return netip.Addr{}
}

func (v VXLAN) setRoutes(link netlink.Link) error {
	listed, err := netlink.RouteList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return err
	}
	have := set[peerRoute]{}
	for _, route := range listed {
		switch {
		case route.Gw == nil:
		case route.LinkIndex == link.Attrs().Index:
			have[peerRoute{subnet: toPrefix(route.Dst)}] = true
		case route.Src != nil && toAddr(route.Src) == v.source():
			have[peerRoute{toPrefix(route.Dst), toAddr(route.Gw)}] = true
		}
	}
	return v.convergeRoutes(link, have, routesOf(v.Peers))
}

func routesOf(peers []TunnelEnd) set[peerRoute] {
	all := set[peerRoute]{}
	for _, peer := range peers {
		for _, subnet := range peer.Subnets {
			route := peerRoute{subnet: subnet}
			if peer.Direct && peer.Host.Is4() && subnet.Addr().Is4() {
				route.direct = peer.Host
			}
			all[route] = true
		}
	}
	return all
}

func (v VXLAN) convergeRoutes(link netlink.Link, have, want set[peerRoute]) error {
	route := func(r peerRoute) *netlink.Route {
		if r.direct.IsValid() {
			return &netlink.Route{Dst: toIPNet(r.subnet), Gw: r.direct.AsSlice(), Src: v.source().AsSlice()}
		}
		return &netlink.Route{LinkIndex: link.Attrs().Index, Dst: toIPNet(r.subnet), Gw: r.subnet.Addr().AsSlice(), Flags: unix.RTNH_F_ONLINK}
	}
	return converge(have, want,
		func(r peerRoute) error { return netlink.RouteDel(route(r)) },
		func(r peerRoute) error { return netlink.RouteReplace(route(r)) })
}

type set[T comparable] map[T]bool

// converge removes what is not wanted and adds what is missing. It continues after an error.
func converge[T comparable](have, want set[T], remove, add func(T) error) error {
	var errs []error
	for item := range have {
		if !want[item] {
			if err := remove(item); err != nil {
				errs = append(errs, fmt.Errorf("remove %v: %w", item, err))
			}
		}
	}
	for item := range want {
		if !have[item] {
			if err := add(item); err != nil {
				errs = append(errs, fmt.Errorf("add %v: %w", item, err))
			}
		}
	}
	return errors.Join(errs...)
}
