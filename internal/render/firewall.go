package render

import (
	"net/netip"

	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/hostspec"
)

// PodTunnelPort is the UDP port of the built-in pod network.
const PodTunnelPort = config.PodTunnelPort

// FirewallRules returns what a firewall must let through from anywhere. All these
// ports ask for credentials. A node with no config needs only the Talos API.
func (n *Node) FirewallRules() []hostspec.Opening {
	all := []hostspec.Opening{hostspec.TCP(constants.ApidPort)}
	if n == nil {
		return all
	}
	all = append(all, hostspec.TCP(n.KubeletAPI().Port()))
	if n.ControlPlane != nil {
		all = append(all, hostspec.TCP(constants.TrustdPort), hostspec.TCP(n.Cluster.LocalAPIServerPort),
			hostspec.TCP(constants.EtcdClientPort), hostspec.TCP(constants.EtcdPeerPort))
	}
	if n.KubeSpan != nil {
		all = append(all, hostspec.UDP(constants.KubeSpanDefaultPort), hostspec.Opening{Link: constants.KubeSpanLinkName})
	}
	for _, pods := range n.Network.PodSubnets {
		pods = pods.Masked()
		all = append(all, hostspec.Opening{From: pods}, hostspec.Opening{Forward: true, From: pods}, hostspec.Opening{Forward: true, To: pods})
	}
	return all
}

// PeerFirewallRules returns what must be open to the other nodes and to nobody else:
// the pod network's VXLAN tunnel does not authenticate packets. When all traffic goes
// through KubeSpan, the tunnel needs no open port.
func (n *Node) PeerFirewallRules(peers []netip.Prefix) []hostspec.Opening {
	if n == nil || !n.MayRunPodNetwork() || n.KubeSpan != nil && !n.KubeSpan.AllowDownPeerBypass {
		return nil
	}
	var all []hostspec.Opening
	for _, peer := range peers {
		all = append(all, hostspec.Opening{Protocol: "udp", Port: PodTunnelPort, From: peer})
	}
	return all
}
