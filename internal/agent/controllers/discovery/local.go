package discovery

import (
	"context"
	"crypto/rand"
	"errors"
	"math/big"
	"net/netip"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/cluster"
	"github.com/siderolabs/talos/pkg/machinery/resources/kubespan"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const (
	identityEntry store.Mirrored[nodeID] = "node-id"
	// podSubnetsEntry stores the node's pod subnets, so that it can announce them after a restart
	// before Kubernetes answers.
	podSubnetsEntry store.Entry[[]netip.Prefix] = "pod-subnets"
)

// nodeID is a random number in base 62.
type nodeID string

// Validate implements store.Validator.
func (id nodeID) Validate() error {
	if _, ok := new(big.Int).SetString(string(id), 62); !ok {
		return errors.New("the node's ID is not a number")
	}
	return nil
}

// identityController keeps the node's ID for as long as it has a config.
func identityController(disk *store.Store) reconcile.Controller {
	return reconcile.Controller{
		Name:    "node-id",
		Inputs:  []resources.Ref{resources.Model},
		Outputs: []resources.Ref{resources.Identity},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			if resources.Model.Get(p) == nil {
				return identityEntry.Remove(disk)
			}
			id, err := identityEntry.Once(disk, func() (nodeID, error) {
				random := make([]byte, constants.DefaultNodeIdentitySize)
				_, err := rand.Read(random)
				return nodeID(new(big.Int).SetBytes(random).Text(62)), err
			})
			if err == nil {
				resources.Identity.Put(p, cluster.IdentitySpec{NodeID: string(id)})
			}
			return err
		},
	}
}

// localController publishes this node's own affiliate. It publishes nothing until every part is
// known, because peers would drop a node that announced itself without its KubeSpan key.
func localController(disk *store.Store, operatingSystem string) reconcile.Controller {
	return reconcile.Controller{
		Name:    "local-affiliate",
		Inputs:  resources.NodeAnd(resources.Identity, resources.KubeSpanIdentity, resources.NodeStatuses, resources.PublicAddress),
		Outputs: []resources.Ref{resources.LocalAffiliate},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			node := resources.Node(p)
			if node == nil || !node.Discovery.Enabled {
				return podSubnetsEntry.Remove(disk)
			}
			identity, mesh := resources.Identity.Get(p), resources.KubeSpanIdentity.Get(p)
			if identity == nil || node.KubeSpan != nil && mesh == nil {
				return reconcile.Waiting("the node's identity")
			}

			local := localAffiliate(*node, identity.NodeID, operatingSystem)
			if node.KubeSpan != nil {
				var public netip.Addr
				if observed := resources.PublicAddress.Get(p); observed != nil {
					public = observed.Address
				}
				local.KubeSpan = localMesh(*node, *mesh, public)
				if node.KubeSpan.AdvertiseKubernetesNetworks {
					subnets, err := podSubnets(p, disk, node.Name())
					p.Unfinished(err)
					local.KubeSpan.AdditionalAddresses = subnets
				}
			}
			resources.LocalAffiliate.Put(p, resources.Announcement{Affiliate: local})
			return nil
		},
	}
}

func podSubnets(r resources.Reader, disk *store.Store, name string) ([]netip.Prefix, error) {
	stored, err := podSubnetsEntry.Load(disk)
	status := resources.NodeStatuses.ID(name).Get(r)
	switch {
	case status != nil && (stored == nil || !slices.Equal(*stored, status.PodCIDRs)):
		return status.PodCIDRs, podSubnetsEntry.Save(disk, status.PodCIDRs)
	case stored != nil:
		return *stored, nil
	default:
		return nil, err
	}
}

func localAffiliate(node render.Node, id, operatingSystem string) cluster.AffiliateSpec {
	local := cluster.AffiliateSpec{
		NodeID: id, Addresses: addresses(node), Hostname: node.FQDN(), Nodename: node.Name(), OperatingSystem: operatingSystem, MachineType: node.Type,
	}
	if node.ControlPlane != nil {
		local.ControlPlane = &cluster.ControlPlane{APIServerPort: int(node.Cluster.LocalAPIServerPort)}
	}
	return local
}

// addresses returns the node's addresses with the kubelet's first, because clients dial the first.
func addresses(node render.Node) []netip.Addr { return union(node.NodeIPs(), node.Addresses()) }

func localMesh(node render.Node, identity kubespan.IdentitySpec, public netip.Addr) cluster.KubeSpanAffiliateSpec {
	candidates := addresses(node)
	if public.IsGlobalUnicast() {
		candidates = append(candidates, public)
	}
	var endpoints []netip.AddrPort
	for _, addr := range node.KubeSpan.EndpointFilter.Pick(candidates) {
		endpoints = append(endpoints, netip.AddrPortFrom(addr, constants.KubeSpanDefaultPort))
	}
	return cluster.KubeSpanAffiliateSpec{
		PublicKey: identity.PublicKey, Address: identity.Address.Addr(),
		Endpoints: union(endpoints, node.KubeSpan.ExtraEndpoints), ExcludeAdvertisedNetworks: node.KubeSpan.ExcludeAdvertisedNetworks,
	}
}

// union concatenates lists and drops repeated items.
func union[T comparable](lists ...[]T) []T {
	var all []T
	for _, item := range slices.Concat(lists...) {
		if !slices.Contains(all, item) {
			all = append(all, item)
		}
	}
	return all
}
