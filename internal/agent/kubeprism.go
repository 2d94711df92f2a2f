package agent

import (
	"context"

	"github.com/tholepin/thole/internal/node/balancer"
	"github.com/tholepin/thole/internal/node/services"
	"github.com/tholepin/thole/internal/reconcile"
	"github.com/tholepin/thole/internal/render"
)

// RunKubePrism is the process that the agent starts as the service "kubeprism".
func RunKubePrism(ctx context.Context, address string) error { return balancer.Run(ctx, address) }

func (n *node) kubePrismControllers() []reconcile.Controller {
	return []reconcile.Controller{
		balancer.Service(),
		services.Controller(n.store, services.Service{ID: render.KubePrismService, Probe: balancer.Probe, BeforeStart: balancer.BeforeStart}),
		balancer.Upstreams(),
	}
}
