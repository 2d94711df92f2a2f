//go:build linux

package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"

	"github.com/tholepin/thole/internal/host/links"
)

// widestRoute is the shortest prefix length that is checked. It excludes default
// routes, and the two /1 routes with which a VPN overrides one.
const widestRoute = 8

// clusterLink matches the links that a cluster's own network makes.
var clusterLink = regexp.MustCompile(`^(thole-|kubespan$|cni|flannel|cilium_|lxc|cali|vxlan(-v6)?\.calico|wireguard\.cali|tunl|veth|kube-|nodelocaldns|antrea|ovn|weave)`)

type route struct {
	to   netip.Prefix
	link string
	// direct is true if the route has no gateway, and leads to a link other than loopback.
	direct bool
}

type network struct {
	links  []links.Link
	routes []route
}

func readNetwork() (network, error) {
	up, err1 := links.List()
	all, err2 := netlink.LinkList()
	routes, err3 := netlink.RouteList(nil, netlink.FAMILY_ALL)
	names := map[int]string{}
	for _, link := range all {
		names[link.Attrs().Index] = link.Attrs().Name
	}
	found := network{links: up}
	for _, r := range routes {
		if r.Dst == nil {
			continue
		}
		if to, ok := netipx.FromStdIPNet(r.Dst); ok && to.Bits() >= widestRoute {
			name := names[r.LinkIndex]
			found.routes = append(found.routes, route{to: to, link: name, direct: r.Gw == nil && name != "" && name != "lo"})
		}
	}
	return found, errors.Join(err1, err2, err3)
}

func (s Subject) checkSubnets(host facts) Findings {
	subnets := cmp.Or(s.Model, defaultWorker).Network
	podSeverity, serviceSeverity, which := Warning, Warning, "the default "
	if s.Model != nil {
		serviceSeverity, which = Error, "the "
		// An overlap is an error only with the built-in pod network: another CNI may give pods
		// addresses from the host's network on purpose.
		if podNetwork.wanted(s.Model) {
			podSeverity = Error
		}
	}

	var found Findings
	checkAll := func(kind, field string, subnets []netip.Prefix, worst Severity) {
		for _, subnet := range subnets {
			finding := Finding{
				ID: "subnet-" + field + "-ipv4", Severity: worst,
				Remedy: "choose another cluster.network." + field + " before the cluster is made, or move that network",
			}
			if subnet.Addr().Is6() {
				finding.ID = "subnet-" + field + "-ipv6"
			}
			clash := host.addressIn(subnet)
			if clash == "" {
				clash, finding.Severity = host.routeInto(subnet), Warning
			}
			if clash != "" {
				finding.Message = fmt.Sprintf("%s%s subnet %s %s", which, kind, subnet, clash)
				found = append(found, finding)
			}
		}
	}
	checkAll("pod", "podSubnets", subnets.PodSubnets, podSeverity)
	checkAll("Service", "serviceSubnets", subnets.ServiceSubnets, serviceSeverity)
	return found
}

func (f facts) addressIn(subnet netip.Prefix) string {
	for _, link := range f.network.links {
		i := slices.IndexFunc(link.Addresses, func(address netip.Prefix) bool { return subnet.Contains(address.Addr()) })
		if i >= 0 && (!f.configured || !clusterLink.MatchString(link.Name)) {
			return fmt.Sprintf("contains the host's address %s on %s", link.Addresses[i].Addr(), link.Name)
		}
	}
	return ""
}

func (f facts) routeInto(subnet netip.Prefix) string {
	for _, r := range f.network.routes {
		// On a configured node, a route to part of the subnet is taken for the CNI's if it
		// uses a CNI link, has a gateway or is a blackhole.
		ours := f.configured && r.to.Bits() >= subnet.Bits() && (!r.direct || clusterLink.MatchString(r.link))
		switch {
		case ours || !r.to.Overlaps(subnet):
		case r.link == "":
			return fmt.Sprintf("overlaps the host's route to %s", r.to)
		default:
			return fmt.Sprintf("overlaps the host's route to %s on %s", r.to, r.link)
		}
	}
	return ""
}

func (s Subject) checkResolver(host facts) Findings {
	if !host.noResolver || s.Model != nil && len(s.Model.Resolver.Nameservers) > 0 {
		return nil
	}
	return Findings{{
		ID: "resolver", Severity: Warning, Message: "the host has no name server outside loopback, so pods can resolve only the cluster's own names",
		Remedy: "name one that pods can reach in machine.network.nameservers, or in a ResolverConfig",
	}}
}
