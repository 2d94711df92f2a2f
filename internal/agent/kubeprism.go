package agent

import (
	"github.com/tholepin/thole/internal/node/balancer"
	"github.com/tholepin/thole/internal/reconcile"
)

func (n *node) kubePrismControllers() []reconcile.Controller {
	return []reconcile.Controller{
		balancer.Controller(),
	}
}
