package resources

import (
	"net/netip"

	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/siderolabs/talos/pkg/machinery/resources/cluster"
	"github.com/siderolabs/talos/pkg/machinery/resources/kubespan"
)

// Discovery. Members, which include this node, are named as their Nodes are, and
// exist only while discovery is on.
var (
	Identity      = manyIn(cluster.NamespaceName, cluster.NewIdentity).ID(cluster.LocalIdentity)
	RawAffiliates = manyIn(cluster.RawNamespaceName, cluster.NewAffiliate)
	Affiliates    = manyIn(cluster.NamespaceName, cluster.NewAffiliate)
	Members       = manyIn(cluster.NamespaceName, cluster.NewMember)

	PublicAddress = own[ObservedAddress]("PublicAddresses", meta.NonSensitive, [2]string{"Address", "address"}).ID("service")
)

// ObservedAddress is this node's address as the discovery service sees it.
type ObservedAddress struct {
	Address netip.Addr `yaml:"address"`
}

// The mesh. All but its identity are named by the peer's public key.
var (
	MeshIdentity  = manyIn(kubespan.NamespaceName, kubespan.NewIdentity).ID(kubespan.LocalIdentity)
	PeerSpecs     = manyIn(kubespan.NamespaceName, kubespan.NewPeerSpec)
	PeerStatuses  = manyIn(kubespan.NamespaceName, kubespan.NewPeerStatus)
	PeerEndpoints = manyIn(kubespan.NamespaceName, kubespan.NewEndpoint)
)
