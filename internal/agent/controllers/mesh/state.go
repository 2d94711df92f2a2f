package mesh

import (
	"net/netip"
	"slices"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/kubespan"

	"github.com/tholepin/thole/internal/host/nft"
	"github.com/tholepin/thole/internal/host/wireguard"
	"github.com/tholepin/thole/internal/render"
)

const (
	// handshakeTimeout is how long an endpoint is tried before the next one is.
	handshakeTimeout = 15 * time.Second
	// silenceLimit is the longest gap between the handshakes of a live peer.
	silenceLimit = 275 * time.Second
)

// advance updates a peer's status from WireGuard's view of it. It also returns the endpoint to
// switch to, which is zero if there is to be no change.
func advance(status kubespan.PeerStatusSpec, spec kubespan.PeerSpecSpec, seen wireguard.PeerStatus, now time.Time) (kubespan.PeerStatusSpec, netip.AddrPort) {
	status.Label, status.Endpoint, status.LastHandshakeTime = spec.Label, seen.Endpoint, seen.Handshake
	status.ReceiveBytes, status.TransmitBytes = seen.Received, seen.Sent
	status.State = peerState(status, now)

	// A recreated link has no endpoint for the peer, so it must be set again even during an
	// attempt.
	connecting := status.State == kubespan.PeerStateUnknown && status.LastUsedEndpoint.IsValid() && seen.Endpoint.IsValid()
	if status.State == kubespan.PeerStateUp || connecting || len(spec.Endpoints) == 0 {
		return status, netip.AddrPort{}
	}
	next := spec.Endpoints[(slices.Index(spec.Endpoints, status.LastUsedEndpoint)+1)%len(spec.Endpoints)]
	if next == status.LastUsedEndpoint && next == seen.Endpoint {
		return status, netip.AddrPort{}
	}
	status.State, status.Endpoint, status.LastUsedEndpoint, status.LastEndpointChange = kubespan.PeerStateUnknown, next, next, now
	return status, next
}

func peerState(status kubespan.PeerStatusSpec, now time.Time) kubespan.PeerState {
	// The peer is up if it has had a recent handshake since its endpoint last changed.
	switch handshake := status.LastHandshakeTime; {
	case handshake.After(status.LastEndpointChange) && now.Sub(handshake) < silenceLimit:
		return kubespan.PeerStateUp
	case !status.LastUsedEndpoint.IsValid() || now.Sub(status.LastEndpointChange) < handshakeTimeout:
		return kubespan.PeerStateUnknown
	default:
		return kubespan.PeerStateDown
	}
}

// peer is a spec with its state.
type peer struct {
	spec kubespan.PeerSpecSpec
	up   bool
}

// steering says which packets go into the tunnel.
func steering(node render.Node, all []peer, unannounced []netip.Addr) nft.Steering {
	s := nft.Steering{
		Mark: policy.Mark, OwnMark: constants.KubeSpanDefaultFirewallMark, Mask: policy.Mask, MTU: int(node.KubeSpan.MTU),
		// No node announces a virtual IP, so no peer would accept one through the tunnel.
		Exempt:        node.VIPs(),
		DirectSources: unannounced,
		DirectPorts: []uint16{
			node.Cluster.LocalAPIServerPort, node.Cluster.Endpoint.Port, constants.EtcdPeerPort, constants.EtcdClientPort, constants.ApidPort, constants.TrustdPort,
		},
	}
	slices.Sort(s.DirectPorts)
	s.DirectPorts = slices.Compact(s.DirectPorts)

	for _, peer := range all {
		for _, prefix := range peer.spec.AllowedIPs {
			// A mesh address is reachable only through the tunnel.
			onlyInMesh := prefix.Addr() == peer.spec.Address
			if peer.up || onlyInMesh || !node.KubeSpan.AllowDownPeerBypass {
				s.Destinations = append(s.Destinations, prefix)
			}
			if !peer.up && !onlyInMesh && !covers(node.Network.PodSubnets, prefix) {
				s.DirectHosts = append(s.DirectHosts, prefix)
			}
		}
	}
	return s
}
