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

// upstreams lists each API server once, with the shortest route that is known to it.
func upstreams(node *render.Node, announced *k8s.EndpointSpec, members []resources.Item[cluster.MemberSpec]) []kubeprism.Upstream {
	// A host announces one of its addresses, and serves on all.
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
		if told := member.Spec.ControlPlane; told != nil && told.APIServerPort != 0 {
			port = uint16(told.APIServerPort)
		}
		for _, addr := range member.Spec.Addresses {
			discovered[addr] = true
			add(addr.String(), port, kubeprism.Direct, anyAnnounced(member.Spec.Addresses...))
		}
	}
	if announced != nil {
		for _, addr := range announced.Addresses {
			// Kubernetes has one port for all API servers, so it can only be a guess.
			if !discovered[addr] {
				add(addr.String(), node.Cluster.LocalAPIServerPort, kubeprism.Direct, true)
			}
		}
	}
	add(node.Cluster.Endpoint.Host, node.Cluster.Endpoint.Port, kubeprism.Indirect, false)
	return all
}

// endpoints returns upstreams as Talos's resource has them.
func endpoints(upstreams []kubeprism.Upstream) []k8s.KubePrismEndpoint {
	var all []k8s.KubePrismEndpoint
	for _, one := range upstreams {
		// Each address was joined from a host and a port.
		host, text, _ := net.SplitHostPort(one.Address)
		port, _ := strconv.ParseUint(text, 10, 16)
		all = append(all, k8s.KubePrismEndpoint{Host: host, Port: uint32(port)})
	}
	return all
}
