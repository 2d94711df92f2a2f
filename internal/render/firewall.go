package render

import (
	"net/netip"

	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/tholepin/thole/internal/host/firewall"
)

// PodTunnelPort is the UDP port of the built-in pod network.
const PodTunnelPort = 4789

// FirewallRules returns what a firewall must let through from anywhere. All these
// ports ask for credentials. A node with no config needs only the Talos API.
func (n *Node) FirewallRules() []firewall.Opening {
	all := []firewall.Opening{firewall.TCP(constants.ApidPort)}
	if n == nil {
		return all
	}
	all = append(all, firewall.TCP(n.KubeletAPI().Port()))
	if n.ControlPlane != nil {
		all = append(all, firewall.TCP(constants.TrustdPort), firewall.TCP(n.Cluster.LocalAPIServerPort),
			firewall.TCP(constants.EtcdClientPort), firewall.TCP(constants.EtcdPeerPort))
	}
	if n.KubeSpan != nil {
		all = append(all, firewall.UDP(constants.KubeSpanDefaultPort), firewall.Opening{Link: constants.KubeSpanLinkName})
	}
	for _, pods := range n.Network.PodSubnets {
		pods = pods.Masked()
		all = append(all, firewall.Opening{From: pods}, firewall.Opening{Forward: true, From: pods}, firewall.Opening{Forward: true, To: pods})
	}
	return all
}

// PeerFirewallRules returns what must be open to the other nodes and to nobody else:
// the pod network's VXLAN tunnel does not authenticate packets. When all traffic goes
// through KubeSpan, the tunnel needs no open port.
func (n *Node) PeerFirewallRules(peers []netip.Prefix) []firewall.Opening {
	if n == nil || !n.BuiltinPodNetwork() || n.KubeSpan != nil && !n.KubeSpan.AllowDownPeerBypass {
		return nil
	}
	var all []firewall.Opening
	for _, peer := range peers {
		all = append(all, firewall.Opening{Protocol: "udp", Port: PodTunnelPort, From: peer})
	}
	return all
}
