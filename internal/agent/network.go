package agent

import (
	"slices"

	"github.com/tholepin/thole/internal/agent/controllers/discovery"
	"github.com/tholepin/thole/internal/agent/controllers/endpoints"
	"github.com/tholepin/thole/internal/agent/controllers/mesh"
	"github.com/tholepin/thole/internal/agent/controllers/netpolicy"
	"github.com/tholepin/thole/internal/agent/controllers/podnet"
	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/probe"
)

// networkControllers find the other nodes, and connect this one to them.
func (n *node) networkControllers() []reconcile.Controller {
	meshIdentity, meshPeers := mesh.Controllers(n.store, n.ledger, n.nodes, n.now)
	return slices.Concat(
		[]reconcile.Controller{podnet.ClusterCNI(n.ledger, n.nodes), netpolicy.Publish()},
		[]reconcile.Controller{netpolicy.Enforce(n.store, func() error { return podnet.ClaimPolicyTable(n.ledger) }, n.runtime)},
		[]reconcile.Controller{podnet.Controller(n.ledger, n.nodes), endpoints.FromKubernetes(), meshIdentity},
		discovery.Controllers(n.store, n.nodes, probe.OperatingSystem(), n.now),
		meshPeers,
	)
}
