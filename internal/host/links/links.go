//go:build linux

// Package links reads the host's network links, addresses and routes through netlink,
// and sets up Thole's own links.
//
// Setting up compares the kernel's state with the wanted one, so it can be repeated
// from any state.
package links

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Link is a network link that is up, with its global addresses other than temporary
// and tentative ones.
type Link struct {
	Name string
	MTU  int
	MAC  net.HardwareAddr
	// Physical is false for a bridge, bond, VLAN, veth and the like.
	Physical bool
	// Default is true if a default route leads through it.
	Default   bool
	Addresses []netip.Prefix
}

// List returns the links that are up, in the kernel's order.
func List() ([]Link, error) {
	all, err := netlink.LinkList()
	if err != nil {
		return nil, fmt.Errorf("list links: %w", err)
	}
	addresses, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return nil, fmt.Errorf("list addresses: %w", err)
	}
	defaults, err := defaultRouteLinks()
	if err != nil {
		return nil, err
	}

	byLink := map[int][]netip.Prefix{}
	for _, address := range addresses {
		prefix := toPrefix(address.IPNet)
		// IFA_F_TEMPORARY counts only for IPv6: in IPv4 the same bit marks a secondary
		// address, which is usable.
		temporary := prefix.Addr().Is6() && address.Flags&unix.IFA_F_TEMPORARY != 0
		if prefix.Addr().IsGlobalUnicast() && !temporary && address.Flags&(unix.IFA_F_TENTATIVE|unix.IFA_F_DADFAILED) == 0 {
			byLink[address.LinkIndex] = append(byLink[address.LinkIndex], prefix)
		}
	}
	var up []Link
	for _, link := range all {
		if attrs := link.Attrs(); attrs.Flags&net.FlagUp != 0 {
			up = append(up, Link{
				Name: attrs.Name, MTU: attrs.MTU, MAC: attrs.HardwareAddr, Physical: link.Type() == "device" && attrs.Flags&net.FlagLoopback == 0,
				Default: defaults[attrs.Index], Addresses: byLink[attrs.Index],
			})
		}
	}
	return up, nil
}

// WithAddress returns one of the host's addresses with the length of its network, and the MTU of its
// link. Unlike List, it does not read the routes, of which a large cluster has thousands.
func WithAddress(addr netip.Addr) (_ netip.Prefix, mtu int, err error) {
	addresses, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	for _, address := range addresses {
		if prefix := toPrefix(address.IPNet); prefix.Addr() == addr {
			var link netlink.Link
			if link, err = netlink.LinkByIndex(address.LinkIndex); err == nil {
				return prefix, link.Attrs().MTU, nil
			}
		}
	}
	return netip.Prefix{}, 0, errors.Join(fmt.Errorf("find the link with address %s", addr), err)
}

func defaultRouteLinks() (map[int]bool, error) {
	indexes := map[int]bool{}
	err := eachDefaultRoute(func(route netlink.Route) {
		indexes[route.LinkIndex] = true
		for _, hop := range route.MultiPath {
			indexes[hop.LinkIndex] = true
		}
	})
	return indexes, err
}

// WatchAddresses calls changed once it is listening, and whenever an address
// comes or goes.
func WatchAddresses(ctx context.Context, changed func()) error {
	every := func(syscall.NetlinkMessage) bool { return true }
	return fmt.Errorf("watch addresses: %w", Watch(ctx, unix.NETLINK_ROUTE, []uint{unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV6_IFADDR}, every, changed))
}

// Remove deletes a link, if it exists.
func Remove(name string) error {
	link, err := find(name)
	if link == nil {
		return err
	}
	return netlink.LinkDel(link)
}

// find returns nil for a link that does not exist.
func find(name string) (netlink.Link, error) {
	link, err := netlink.LinkByName(name)
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing {
		return nil, nil
	}
	return link, err
}

func toPrefix(network *net.IPNet) netip.Prefix {
	if network == nil {
		return netip.Prefix{}
	}
	bits, _ := network.Mask.Size()
	return netip.PrefixFrom(toAddr(network.IP), bits)
}

func toAddr(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

func toIPNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}
