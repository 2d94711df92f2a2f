// Package podnet is the built-in pod network, which replaces the flannel that Talos would deploy.
//
// Pods are attached to a bridge, and reach other nodes' pods through VXLAN. Everything follows from
// the Node objects: a node's tunnel MAC is derived from its pod subnet, so nothing has to be
// announced. Plain routes would be faster on one network, but clouds drop packets from addresses
// that they do not know.
//
// If two Nodes have overlapping subnets, only the older one gets traffic. VXLAN has no
// authentication, so a filter that admits only Nodes is installed before the tunnel. Both stay when
// the agent stops.
package podnet

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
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

// planTunnel returns this node's VXLAN tunnel, and an error for each peer that it cannot reach.
// Peers in conflicts, whose subnets belong to an older Node, are left out.
func planTunnel(
	self kube.Node, local netip.Addr, all []kube.Node, conflicts map[string]kube.SubnetConflict, podSubnets []netip.Prefix, linkMTU int,
) (tunnel links.VXLAN, problems []error) {
	overhead := 70
	if local.Is4() {
		overhead = 50
	}
	tunnel = links.VXLAN{Name: tunnelName, ID: tunnelID, Port: tunnelPort, MTU: linkMTU - overhead, Local: tunnelEnd(local, self.PodCIDRs)}

	for _, peer := range all {
		if _, lost := conflicts[peer.Name]; lost || peer.Name == self.Name || len(peer.PodCIDRs) == 0 || len(peer.Addresses) == 0 {
			continue
		}
		i := slices.IndexFunc(peer.Addresses, func(addr netip.Addr) bool { return addr.Is4() == local.Is4() })
		switch {
		case i < 0:
			problems = append(problems, fmt.Errorf("reach the pods of Node %s: it has no address of the same family as %s", peer.Name, local))
		// A kubelet can register its Node with any subnet, and must not attract other traffic that
		// way.
		case !peer.SubnetsWithin(podSubnets),
			slices.ContainsFunc(peer.PodCIDRs, func(subnet netip.Prefix) bool { return slices.ContainsFunc(self.PodCIDRs, subnet.Overlaps) }):
			problems = append(problems, fmt.Errorf("reach the pods of Node %s: its subnets %v are outside cluster.network.podSubnets, or overlap this node's", peer.Name, peer.PodCIDRs))
		default:
			tunnel.Peers = append(tunnel.Peers, tunnelEnd(peer.Addresses[i], peer.PodCIDRs))
		}
	}
	return tunnel, problems
}

// planFilter admits every address of every other Node: a host with several may
// send from any, and a NAT gateway gives its packets the external one.
func planFilter(self kube.Node, local netip.Addr, all []kube.Node) nft.VXLANFilter {
	filter := nft.VXLANFilter{
		Port: tunnelPort, ID: tunnelID, Bridge: bridgeName, Tunnel: tunnelName, Own: append([]netip.Addr{local}, self.Addresses...),
	}
	for _, peer := range all {
		if peer.Name != self.Name {
			filter.Peers = append(filter.Peers, peer.Addresses...)
		}
	}
	return filter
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

type (
	cniList struct {
		Version string      `json:"cniVersion"`
		Name    string      `json:"name"`
		Plugins []cniPlugin `json:"plugins"`
	}
	cniPlugin struct {
		Type           string          `json:"type"`
		Bridge         string          `json:"bridge,omitempty"`
		MTU            int             `json:"mtu,omitempty"`
		DefaultGateway bool            `json:"isDefaultGateway,omitempty"`
		ForceAddress   bool            `json:"forceAddress,omitempty"`
		Hairpin        bool            `json:"hairpinMode,omitempty"`
		IPAM           *cniIPAM        `json:"ipam,omitempty"`
		Capabilities   map[string]bool `json:"capabilities,omitempty"`
	}
	cniIPAM struct {
		Type    string       `json:"type"`
		DataDir string       `json:"dataDir"`
		Ranges  [][]cniRange `json:"ranges"`
	}
	cniRange struct {
		Subnet netip.Prefix `json:"subnet"`
	}
)

func cniConfig(subnets []netip.Prefix, mtu int) []byte {
	// Address leases are kept under /run, so they end with the boot as the pods do. On disk, a
	// power cut would leak them.
	ipam := &cniIPAM{Type: "host-local", DataDir: paths.Run + "/ipam"}
	for _, subnet := range subnets {
		ipam.Ranges = append(ipam.Ranges, []cniRange{{Subnet: subnet}})
	}
	text, _ := json.MarshalIndent(cniList{Version: "1.0.0", Name: "thole", Plugins: []cniPlugin{
		{Type: "bridge", Bridge: bridgeName, MTU: mtu, DefaultGateway: true, ForceAddress: true, Hairpin: true, IPAM: ipam},
		{Type: "portmap", Capabilities: map[string]bool{"portMappings": true}},
	}}, "", "  ") // These types always encode.
	return append(text, '\n')
}
