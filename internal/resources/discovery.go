package resources

import (
	"net/netip"

	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/siderolabs/talos/pkg/machinery/resources/cluster"
	"github.com/siderolabs/talos/pkg/machinery/resources/kubespan"
)

const controlPlanesNamespace = "cluster-controlplanes"

// Cluster discovery. An affiliate is a node's record as a discovery registry has it.
// Members are the cluster's nodes, this one included; they are named as their Nodes
// are, and exist only while discovery is on.
var (
	Identity      = manyIn(cluster.NamespaceName, cluster.NewIdentity).ID(cluster.LocalIdentity)
	RawAffiliates = manyIn(cluster.RawNamespaceName, cluster.NewAffiliate)
	Affiliates    = manyIn(cluster.NamespaceName, cluster.NewAffiliate)
	Members       = manyIn(cluster.NamespaceName, cluster.NewMember)

	// ControlPlaneMembers is a copy of the Members that are control planes, so that a
	// controller that needs only those does not list thousands of workers at each change.
	ControlPlaneMembers = manyIn(controlPlanesNamespace, cluster.NewMember)

	// MembersLoaded exists once the last known members are in the state.
	MembersLoaded = milestones.ID("members-loaded")

	LocalAffiliate = own[Announcement]("Announcements", meta.NonSensitive).ID("local")
	PublicAddress  = own[ObservedAddress]("PublicAddresses", meta.NonSensitive, [2]string{"Address", "address"}).ID("service")
)

// Announcement is the record that this node publishes to the discovery registries.
type Announcement struct {
	Affiliate cluster.AffiliateSpec `yaml:"affiliate"`
}

// ObservedAddress is this node's address as the discovery service sees it.
type ObservedAddress struct {
	Address netip.Addr `yaml:"address"`
}

// KubeSpan, the WireGuard mesh between the nodes. Each peer's resources have its
// public key as their ID.
var (
	KubeSpanIdentity = manyIn(kubespan.NamespaceName, kubespan.NewIdentity).ID(kubespan.LocalIdentity)
	PeerSpecs        = manyIn(kubespan.NamespaceName, kubespan.NewPeerSpec)
	PeerStatuses     = manyIn(kubespan.NamespaceName, kubespan.NewPeerStatus)
	PeerEndpoints    = manyIn(kubespan.NamespaceName, kubespan.NewEndpoint)

	// PeersDecided exists once every known peer has its spec.
	PeersDecided = milestones.ID("kubespan-peers-decided")
)
