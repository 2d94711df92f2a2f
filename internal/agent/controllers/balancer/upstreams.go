package balancer

import (
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/siderolabs/talos/pkg/machinery/resources/cluster"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"

	"github.com/tholepin/thole/internal/host/kubeprism"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// upstreams lists each API server once, by its most direct known route. announced has the addresses
// in the EndpointSlice of the "kubernetes" Service, and may be nil.
func upstreams(node *render.Node, announced *k8s.EndpointSpec, members []resources.Item[cluster.MemberSpec]) []kubeprism.Upstream {
	// An API server announces one of its host's addresses, but serves on all of them.
	anyAnnounced := func(host ...netip.Addr) bool {
		return announced != nil && slices.ContainsFunc(host, func(addr netip.Addr) bool { return slices.Contains(announced.Addresses, addr) })
	}
	var all []kubeprism.Upstream
	if node.ControlPlane != nil {
		all = append(all, kubeprism.Upstream{Address: node.LocalAPIServerAddress().String(), Route: kubeprism.Local, Announced: anyAnnounced(node.Addresses()...)})
	}
	add := func(host string, port uint16, route kubeprism.Route, isAnnounced bool) {
		address := net.JoinHostPort(host, strconv.Itoa(int(port)))
		own := node.ControlPlane != nil && port == node.Cluster.LocalAPIServerPort && slices.Contains(node.Names(), host)
		// An endpoint that is KubePrism itself would loop.
		self := port == node.KubePrismPort && (host == loopback || host == "localhost")
		if !own && !self && !slices.ContainsFunc(all, func(known kubeprism.Upstream) bool { return known.Address == address }) {
			all = append(all, kubeprism.Upstream{Address: address, Route: route, Announced: isAnnounced})
		}
	}
	discovered := map[netip.Addr]bool{}
	for _, member := range members {
		port := node.Cluster.LocalAPIServerPort
		if advertised := member.Spec.ControlPlane; advertised != nil && advertised.APIServerPort != 0 {
			port = uint16(advertised.APIServerPort)
		}
		for _, addr := range member.Spec.Addresses {
			discovered[addr] = true
			add(addr.String(), port, kubeprism.Direct, anyAnnounced(member.Spec.Addresses...))
		}
	}
	if announced != nil {
		for _, addr := range announced.Addresses {
			// The EndpointSlice has one port for all API servers, so assume that this one uses the
			// same port as this node.
			if !discovered[addr] {
				add(addr.String(), node.Cluster.LocalAPIServerPort, kubeprism.Direct, true)
			}
		}
	}
	add(node.Cluster.Endpoint.Host, node.Cluster.Endpoint.Port, kubeprism.Indirect, false)
	return all
}

// endpoints converts upstreams to the form of Talos's KubePrismConfig resource.
func endpoints(upstreams []kubeprism.Upstream) []k8s.KubePrismEndpoint {
	var all []k8s.KubePrismEndpoint
	for _, one := range upstreams {
		// Parsing cannot fail: each address was built from a host and a port.
		host, text, _ := net.SplitHostPort(one.Address)
		port, _ := strconv.ParseUint(text, 10, 16)
		all = append(all, k8s.KubePrismEndpoint{Host: host, Port: uint32(port)})
	}
	return all
}
