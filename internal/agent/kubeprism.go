package agent

import (
	"context"

	"go.uber.org/zap"

	"github.com/tholepin/thole/internal/agent/controllers/balancer"
	"github.com/tholepin/thole/internal/agent/controllers/services"
	"github.com/tholepin/thole/internal/agent/controllers/staticpods"
	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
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

// beforeEtcdStops keeps a planned stop of etcd from KubePrism's clients.
func (n *node) beforeEtcdStops() {
	view := resources.View{Source: n.state}
	staticpods.AwaitAPIServerStop(view, n.runtime)
	if err := balancer.HandOverEtcdLeadership(view); err != nil {
		n.log.Warn("hand over etcd's leadership; etcd will do so as it stops", zap.Error(err))
	}
}
