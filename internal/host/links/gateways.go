//go:build linux

package links

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
)

// Gateways returns the next hops of the default routes, sorted.
func Gateways() ([]netip.Addr, error) {
	var gateways []netip.Addr
	add := func(ip net.IP) {
		if addr := toAddr(ip); addr.IsValid() {
			gateways = append(gateways, addr)
		}
	}
	err := eachDefaultRoute(func(route netlink.Route) {
		add(route.Gw)
		for _, hop := range route.MultiPath {
			add(hop.Gw)
		}
	})
	slices.SortFunc(gateways, netip.Addr.Compare)
	return slices.Compact(gateways), err
}

func eachDefaultRoute(visit func(netlink.Route)) error {
	err := netlink.RouteListFilteredIter(netlink.FAMILY_ALL, &netlink.Route{}, 0, func(route netlink.Route) bool {
		if route.Dst == nil || toPrefix(route.Dst).Bits() == 0 {
			visit(route)
		}
		return true
	})
	if err != nil {
		return fmt.Errorf("list routes: %w", err)
	}
	return nil
}
