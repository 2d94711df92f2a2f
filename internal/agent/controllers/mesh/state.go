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
	// trialTime is how long an endpoint has to bring a handshake.
	trialTime = 15 * time.Second
	// silenceLimit is the longest that a live peer goes between handshakes.
	silenceLimit = 275 * time.Second
)

// advance returns a peer's status given what the link has seen of it, and the
// endpoint to try next if there is to be a change.
func advance(status kubespan.PeerStatusSpec, spec kubespan.PeerSpecSpec, seen wireguard.Seen, now time.Time) (kubespan.PeerStatusSpec, netip.AddrPort) {
	status.Label, status.Endpoint, status.LastHandshakeTime = spec.Label, seen.Endpoint, seen.Handshake
	status.ReceiveBytes, status.TransmitBytes = seen.Received, seen.Sent
	status.State = peerState(status, now)

	// A link that was made again has forgotten the endpoint on trial.
	onTrial := status.State == kubespan.PeerStateUnknown && status.LastUsedEndpoint.IsValid() && seen.Endpoint.IsValid()
	if status.State == kubespan.PeerStateUp || onTrial || len(spec.Endpoints) == 0 {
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
	// Once the change is older than the limit, a recent handshake has followed it.
	switch handshake := status.LastHandshakeTime; {
	case handshake.After(status.LastEndpointChange) && now.Sub(handshake) < silenceLimit:
		return kubespan.PeerStateUp
	case !status.LastUsedEndpoint.IsValid() || now.Sub(status.LastEndpointChange) < trialTime:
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
		// No peer would accept these, as they are announced by none.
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
			// The mesh address is reached in no other way.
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
