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

// contestedEntry stores the owners of contested keys and prefixes, so that a restart does not grant
// them to the other claimant.
const contestedEntry store.Entry[map[string]string] = "kubespan-contested"

type peers struct {
	disk    *store.Store
	nodes   *kube.Nodes
	changes *kube.Subscription[kube.Node]
	claims  kube.SubnetClaims
	// owners is nil until the stored ones have been read.
	owners, contested map[string]string
}

func peersController(disk *store.Store, nodes *kube.Nodes) reconcile.Controller {
	c := &peers{disk: disk, nodes: nodes, changes: nodes.Subscribe(func(node kube.Node) any { return []any{node.UID, node.Addresses, node.PodCIDRs} })}
	return reconcile.Controller{
		Name:      "kubespan-peers",
		Inputs:    resources.NodeAnd(resources.KubeSpanIdentity, resources.LocalAffiliate, resources.MembersLoaded, resources.Affiliates, resources.Members),
		Outputs:   []resources.Ref{resources.PeerSpecs, resources.PeersDecided, resources.Diagnostics},
		Reconcile: c.reconcile,
	}
}

func (c *peers) reconcile(_ context.Context, p *reconcile.Pass) error {
	c.changes.Take(p.Wake)
	node := resources.Node(p)
	if node == nil || node.KubeSpan == nil {
		c.owners = nil
		return contestedEntry.Remove(c.disk)
	}
	identity, local := resources.KubeSpanIdentity.Get(p), resources.LocalAffiliate.Get(p)
	if identity == nil || local == nil || resources.MembersLoaded.Get(p) == nil {
		return reconcile.Waiting("the last known members")
	}
	if c.owners == nil {
		c.contested = nil
		if stored, err := contestedEntry.Load(c.disk); err != nil {
			p.Log.Warn("deciding contested addresses afresh", zap.Error(err))
		} else if stored != nil {
			c.contested = *stored
		}
		c.owners = c.contested
	}

	listed := node.ReadsAllNodes() && c.nodes.Complete()
	cc := claimContext{self: local.Affiliate, subnet: identity.Subnet, network: node.Network, owners: c.owners, node: func(name string) (kube.Node, bool) {
		found, exists := c.nodes.Get(name)
		return found, exists || listed
	}}
	// Resolve overlapping pod subnets only once all Nodes are listed: the oldest Node wins, and a
	// partial list may lack it.
	if listed {
		cc.conflicts = c.claims.Resolve(c.nodes.All(), node.Network.PodSubnets)
	}
	result := resolveClaims(cc, currentAffiliates(p))
	c.owners = result.owners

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
			p.Unfinished(fmt.Errorf("store the owners of the contested addresses: %w", err))
		} else {
			c.contested = result.contested
		}
	}
	return nil
}

// currentAffiliates returns the affiliates, without those whose node name now belongs to another.
func currentAffiliates(r resources.Reader) []cluster.AffiliateSpec {
	var all []cluster.AffiliateSpec
	for _, item := range resources.Affiliates.List(r) {
		if member := resources.Members.ID(item.Spec.Nodename).Get(r); member == nil || member.NodeID == item.ID {
			all = append(all, *item.Spec)
		}
	}
	return all
}

// harvestController publishes the endpoint at which each connected peer was seen, for the discovery
// service to pass on. Talos calls this harvesting endpoints.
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
