package agent

import (
	"github.com/tholepin/thole/internal/node/endpoints"
	"github.com/tholepin/thole/internal/node/podnet"
	"github.com/tholepin/thole/internal/reconcile"
)

// networkControllers find the other nodes, and connect this one to them.
func (n *node) networkControllers() []reconcile.Controller {
	return []reconcile.Controller{podnet.Controller(n.ledger, n.nodes), endpoints.FromKubernetes()}
}
