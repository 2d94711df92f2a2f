package mesh

import (
	"context"
	"fmt"
	"maps"

	"github.com/siderolabs/talos/pkg/machinery/resources/cluster"
	"github.com/siderolabs/talos/pkg/machinery/resources/kubespan"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"go.uber.org/zap"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/resources"
)

// contestedEntry keeps a restart from handing a contested address to the other side.
const contestedEntry store.Entry[map[string]string] = "kubespan-contested"

type peers struct {
	disk    *store.Store
	nodes   *kube.Nodes
	changes *kube.Subscription[kube.Node]
	claims  kube.SubnetClaims
	// holders is nil until the stored ones have been read.
	holders, contested map[string]string
}

func peersController(disk *store.Store, nodes *kube.Nodes) reconcile.Controller {
	c := &peers{disk: disk, nodes: nodes, changes: nodes.Subscribe(func(node kube.Node) any { return []any{node.UID, node.Addresses, node.PodCIDRs} })}
	return reconcile.Controller{
		Name:      "kubespan-peers",
		Inputs:    resources.NodeAnd(resources.MeshIdentity, resources.LocalAffiliate, resources.MembersLoaded, resources.Affiliates, resources.Members),
		Outputs:   []resources.Ref{resources.PeerSpecs, resources.PeersDecided, resources.Diagnostics},
		Reconcile: c.reconcile,
	}
}

func (c *peers) reconcile(_ context.Context, p *reconcile.Pass) error {
	c.changes.Take(p.Wake)
	node := resources.Node(p)
	if node == nil || node.KubeSpan == nil {
		c.holders = nil
		return contestedEntry.Remove(c.disk)
	}
	identity, local := resources.MeshIdentity.Get(p), resources.LocalAffiliate.Get(p)
	if identity == nil || local == nil || resources.MembersLoaded.Get(p) == nil {
		return reconcile.Waiting("the last known members")
	}
	if c.holders == nil {
		c.contested = nil
		if stored, err := contestedEntry.Load(c.disk); err != nil {
			p.Log.Warn("deciding contested addresses afresh", zap.Error(err))
		} else if stored != nil {
			c.contested = *stored
		}
		c.holders = c.contested
	}

	listed := node.ReadsAllNodes() && c.nodes.Complete()
	w := world{self: local.Affiliate, subnet: identity.Subnet, network: node.Network, holders: c.holders, node: func(name string) (kube.Node, bool) {
		found, exists := c.nodes.Get(name)
		return found, exists || listed
	}}
	// In a part of the list, a younger claim could pass for the only one and be kept.
	if listed {
		w.conflicts = c.claims.Resolve(c.nodes.All(), node.Network.PodSubnets)
	}
	result := judge(w, currentAffiliates(p))
	c.holders = result.holders

	for key, spec := range result.peers {
		resources.PeerSpecs.ID(key).Put(p, spec)
	}
	resources.PeersDecided.Put(p, resources.Milestone{})
	for name, reasons := range result.refused {
		resources.Diagnostics.ID("kubespan-peer-"+name).Put(p, runtime.DiagnosticSpec{
			Message: fmt.Sprintf("the mesh refuses some of what %s announces: %s", name, reasons[0]), Details: reasons[1:],
		})
	}
	if !maps.Equal(result.contested, c.contested) {
		if err := contestedEntry.Save(c.disk, result.contested); err != nil {
			p.Unfinished(fmt.Errorf("store who holds the contested addresses: %w", err))
		} else {
			c.contested = result.contested
		}
	}
	return nil
}

// currentAffiliates leaves out those whose name has passed to another.
func currentAffiliates(r resources.Reader) []cluster.AffiliateSpec {
	var all []cluster.AffiliateSpec
	for _, item := range resources.Affiliates.List(r) {
		if member := resources.Members.ID(item.Spec.Nodename).Get(r); member == nil || member.NodeID == item.ID {
			all = append(all, *item.Spec)
		}
	}
	return all
}

// harvestController publishes where the peers that are up were seen, for the
// discovery service to pass on.
func harvestController() reconcile.Controller {
	return reconcile.Controller{
		Name:    "kubespan-endpoints",
		Inputs:  []resources.Ref{resources.Model, resources.PeerStatuses, resources.Affiliates, resources.Members},
		Outputs: []resources.Ref{resources.PeerEndpoints},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			if model := resources.Model.Get(p); model == nil || model.KubeSpan == nil || !model.KubeSpan.HarvestExtraEndpoints {
				return nil
			}
			for _, a := range currentAffiliates(p) {
				key := a.KubeSpan.PublicKey
				if status := resources.PeerStatuses.ID(key).Get(p); status != nil && status.State == kubespan.PeerStateUp && status.Label == label(&a) {
					resources.PeerEndpoints.ID(key).Put(p, kubespan.EndpointSpec{AffiliateID: a.NodeID, Endpoint: status.Endpoint})
				}
			}
			return nil
		},
	}
}
