//go:build linux

package hostnet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// NodeLink is the name of a node's link, inside the node.
const NodeLink = "eth0"

// EthernetMTU is the MTU of a network that no uplink limits.
const EthernetMTU = 1500

// ReadRoutes returns the subnets that the host has routes to, and the largest MTU
// that fits through its default routes.
func ReadRoutes() (taken []Use, mtu int, err error) {
	routes, err := netlink.RouteList(nil, netlink.FAMILY_V4)
	for errors.Is(err, netlink.ErrDumpInterrupted) {
		routes, err = netlink.RouteList(nil, netlink.FAMILY_V4)
	}
	if err != nil {
		return nil, 0, fmt.Errorf("list the host's routes: %w", err)
	}
	mtu = EthernetMTU
	for _, route := range routes {
		// VPNs override the default route with two /1 routes, which are not subnets in use.
		if dst, err := netip.ParsePrefix(route.Dst.String()); err == nil && dst.Bits() >= 8 {
			taken = append(taken, Use{Subnet: dst, By: "a route on this host"})
		} else if link, err := netlink.LinkByIndex(route.LinkIndex); err == nil {
			mtu = min(mtu, link.Attrs().MTU)
		}
	}
	return taken, mtu, nil
}

// Up adds the firewall rules and then the bridge, so that the bridge is never unfiltered.
// The owner is the user who, besides root, may give a node its first config, and use the registry at
// the given port, unless that is zero.
func (n Network) Up(ctx context.Context, owner uint32, registry uint16) error {
	if err := n.addRules(ctx, owner, registry); err != nil {
		return err
	}
	bridge := &netlink.Bridge{LinkAttrs: n.attrs(n.Bridge)}
	bridge.HardwareAddr = hardwareAddr(n.Gateway())
	if err := netlink.LinkAdd(bridge); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("add bridge %s: %w", n.Bridge, err)
	}
	_, err := setUpLink(n.Bridge, netip.PrefixFrom(n.Gateway(), n.Subnet.Bits()))
	return err
}

// Down removes the bridge and then the rules. Nodes must be unplugged first.
func (n Network) Down(ctx context.Context) error {
	return errors.Join(RemoveLink(n.Bridge), n.removeRules(ctx))
}

// Plug connects the network namespace of a process to the bridge.
func (n Network) Plug(port string, address netip.Addr, pid int) error {
	bridge, err := netlink.LinkByName(n.Bridge)
	if err != nil {
		return fmt.Errorf("find bridge %s: %w", n.Bridge, err)
	}
	veth := netlink.NewVeth(n.attrs(port))
	veth.MasterIndex, veth.Flags = bridge.Attrs().Index, net.FlagUp
	veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = NodeLink, hardwareAddr(address), netlink.NsPid(pid)
	if err := netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("add veth %s: %w", port, err)
	}
	return nil
}

// ConfigureNode runs inside a node, and gives it its address and default route.
func ConfigureNode(address netip.Prefix, gateway netip.Addr, ipv6 bool) error {
	if _, err := setUpLink("lo", netip.MustParsePrefix("127.0.0.1/8")); err != nil {
		return err
	}
	link, err := setUpLink(NodeLink, address)
	if err != nil {
		return err
	}
	if err := netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: gateway.AsSlice()}); err != nil {
		return fmt.Errorf("add the default route via %s: %w", gateway, err)
	}
	if !ipv6 {
		return nil
	}
	if _, err := setUpLink(NodeLink, IPv6Of(address.Addr())); err != nil {
		return err
	}
	// The IPv6 gateway does not exist, but a packet for a Service needs a route before
	// kube-proxy's rules can redirect it.
	if err := netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: IPv6Of(gateway).Addr().AsSlice()}); err != nil {
		return fmt.Errorf("add the default IPv6 route: %w", err)
	}
	return nil
}

// RemoveLink removes a link if it is there.
func RemoveLink(name string) error {
	link, err := netlink.LinkByName(name)
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing {
		return nil
	}
	if err == nil {
		err = netlink.LinkDel(link)
	}
	// The kernel may be removing a dead node's veth at the same moment.
	if err != nil && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("remove link %s: %w", name, err)
	}
	return nil
}

func (n Network) attrs(name string) netlink.LinkAttrs {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU = name, n.MTU
	return attrs
}

// setUpLink gives a link an address and sets it up.
func setUpLink(name string, address netip.Prefix) (netlink.Link, error) {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return nil, fmt.Errorf("find link %s: %w", name, err)
	}
	ip := &net.IPNet{IP: address.Addr().AsSlice(), Mask: net.CIDRMask(address.Bits(), address.Addr().BitLen())}
	addr := &netlink.Addr{IPNet: ip}
	if address.Addr().Is6() {
		addr.Flags = unix.IFA_F_NODAD
	}
	if address.Addr().IsLoopback() {
		addr.Scope = unix.RT_SCOPE_HOST
	}
	if err := netlink.AddrReplace(link, addr); err != nil {
		return nil, fmt.Errorf("add %s to %s: %w", address, name, err)
	}
	if err := netlink.LinkSetUp(link); err != nil {
		return nil, fmt.Errorf("set %s up: %w", name, err)
	}
	return link, nil
}
