// Package podnet is the built-in pod network, which replaces the flannel that Talos would deploy.
//
// Pods are attached to a bridge, and reach other nodes' pods through VXLAN. Everything follows from
// the Node objects: a node's tunnel MAC is derived from its pod subnet, so nothing has to be
// announced. Plain routes are faster on one network, but only for Nodes that ask for them: clouds
// drop packets from addresses that they do not know.
//
// If two Nodes have overlapping subnets, only the older one gets traffic. VXLAN has no
// authentication, so a filter that admits only Nodes is installed before the tunnel. Both stay when
// the agent stops.
package podnet

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/tholepin/thole/internal/host/links"
	"github.com/tholepin/thole/internal/host/nft"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
)

const (
	bridgeName = render.PodBridge
	tunnelName = "thole-vxlan"
	tableName  = "thole-pods"
	// filterName is a separate nftables table, so that the filter stays in force while tableName is
	// rewritten.
	filterName = "thole-vxlan"
	tunnelID   = 1
	tunnelPort = render.PodTunnelPort

	// configFile sorts before what flannel and Calico leave behind, and after
	// Cilium's and Multus's, which are meant to take over.
	configFile = paths.CNIConfig + "/09-thole.conflist"
)

// routesAnnotation, set to "true" on two Nodes of one network, has their pods reach each other without the tunnel.
const routesAnnotation = "thole.dev/plain-routes"

func wantsRoutes(node kube.Node) bool { return node.Annotations[routesAnnotation] == "true" }

// site is all that the pod network takes from this node, as opposed to its peers.
type site struct {
	name string
	// local is the tunnel's address, and own are all by which peers know this node.
	local             netip.Addr
	own               []netip.Addr
	subnets           []netip.Prefix
	clusterPodSubnets []netip.Prefix
	linkMTU           int
	// shared is the network whose Nodes may get plain routes, if any may.
	shared netip.Prefix
}

// newSite takes the node's address with the length of its network.
func newSite(self kube.Node, local netip.Prefix, podSubnets []netip.Prefix, linkMTU int, mesh bool) site {
	s := site{
		name: self.Name, local: local.Addr(), own: append([]netip.Addr{local.Addr()}, self.Addresses...), subnets: self.PodCIDRs,
		clusterPodSubnets: podSubnets, linkMTU: linkMTU,
	}
	// Plain routes would take pods' packets around the mesh, unencrypted.
	if wantsRoutes(self) && !mesh {
		s.shared = local.Masked()
	}
	return s
}

// tunnel returns this node's VXLAN tunnel, without peers.
func (s site) tunnel() links.VXLAN {
	overhead := 70
	if s.local.Is4() {
		overhead = 50
	}
	return links.VXLAN{Name: tunnelName, ID: tunnelID, Port: tunnelPort, MTU: s.linkMTU - overhead, Local: tunnelEnd(s.local, s.subnets)}
}

// peer is what another Node adds to the pod network.
type peer struct {
	// addresses are all admitted by the filter: a host with several may send from any, and a NAT
	// gateway gives its packets the external one.
	addresses []netip.Addr
	// ends has the Node's end of the tunnel, if its pods can be reached.
	ends []links.TunnelEnd
}

// planPeer returns an error for a Node that has pods which cannot be reached.
func (s site) planPeer(node kube.Node) (peer, error) {
	p := peer{addresses: node.Addresses}
	i := slices.IndexFunc(node.Addresses, func(addr netip.Addr) bool { return addr.Is4() == s.local.Is4() })
	switch {
	case len(node.PodCIDRs) == 0 || len(node.Addresses) == 0:
		return p, nil
	case i < 0:
		return p, fmt.Errorf("reach the pods of Node %s: it has no address of the same family as %s", node.Name, s.local)
	// A kubelet can register its Node with any subnet, and must not attract other traffic that way.
	case !node.SubnetsWithin(s.clusterPodSubnets),
		slices.ContainsFunc(node.PodCIDRs, func(subnet netip.Prefix) bool { return slices.ContainsFunc(s.subnets, subnet.Overlaps) }):
		return p, fmt.Errorf("reach the pods of Node %s: its subnets %v are outside cluster.network.podSubnets, or overlap this node's", node.Name, node.PodCIDRs)
	}
	end := tunnelEnd(node.Addresses[i], node.PodCIDRs)
	end.Direct = wantsRoutes(node) && s.shared.Contains(end.Host)
	p.ends = []links.TunnelEnd{end}
	return p, nil
}

// plan is the whole pod network.
type plan struct {
	site
	peers map[string]peer
	// holders counts the peers that have each address. Those behind one NAT share one.
	holders map[netip.Addr]int
}

// newPlan also returns an error for each peer that cannot be reached. The pods of the Nodes in
// conflicts, whose subnets belong to an older Node, are left out.
func newPlan(s site, all []kube.Node, conflicts map[string]kube.SubnetConflict) (_ *plan, problems []error) {
	p := &plan{site: s, peers: map[string]peer{}, holders: map[netip.Addr]int{}}
	for _, node := range all {
		if node.Name == s.name {
			continue
		}
		if _, lost := conflicts[node.Name]; lost {
			node.PodCIDRs = nil
		}
		next, err := s.planPeer(node)
		if p.set(node.Name, next); err != nil {
			problems = append(problems, err)
		}
	}
	return p, problems
}

// set replaces a peer, or with the zero value removes it. It returns the addresses that the filter
// no longer admits, and those that it now does.
func (p *plan) set(name string, next peer) (removed, added []netip.Addr) {
	for _, address := range next.addresses {
		if p.holders[address]++; p.holders[address] == 1 {
			added = append(added, address)
		}
	}
	for _, address := range p.peers[name].addresses {
		if p.holders[address]--; p.holders[address] == 0 {
			delete(p.holders, address)
			removed = append(removed, address)
		}
	}
	if p.peers[name] = next; len(next.addresses) == 0 {
		delete(p.peers, name)
	}
	return removed, added
}

func (p *plan) wholeTunnel() links.VXLAN {
	tunnel := p.tunnel()
	for _, each := range p.peers {
		tunnel.Peers = append(tunnel.Peers, each.ends...)
	}
	return tunnel
}

func (p *plan) filter() nft.VXLANFilter {
	return nft.VXLANFilter{
		Port: tunnelPort, ID: tunnelID, Bridge: bridgeName, Tunnel: tunnelName, Own: p.own, Peers: slices.SortedFunc(maps.Keys(p.holders), netip.Addr.Compare),
	}
}

// tunnelEnd returns one node's end of the tunnel, with a MAC that every node can derive from its
// pod subnet.
func tunnelEnd(host netip.Addr, subnets []netip.Prefix) links.TunnelEnd {
	sum := sha256.Sum256([]byte(subnets[0].String()))
	mac := [6]byte(sum[:])
	// Locally administered, and not multicast.
	mac[0] = mac[0]&^0b01 | 0b10
	return links.TunnelEnd{Host: host, MAC: mac, Subnets: subnets}
}
