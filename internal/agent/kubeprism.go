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

// RunKubePrism runs KubePrism, the node-local load balancer for the Kubernetes API. The agent
// starts it as a separate process, the service "kubeprism".
func RunKubePrism(ctx context.Context, address string) error { return balancer.Run(ctx, address) }

func (n *node) kubePrismControllers() []reconcile.Controller {
	return []reconcile.Controller{
		balancer.Service(),
		services.Controller(n.store, services.Service{ID: render.KubePrismService, Probe: balancer.Probe, BeforeStart: balancer.BeforeStart}),
		balancer.Upstreams(),
	}
}

// beforeEtcdStops hides a planned stop of etcd from Kubernetes's clients: it waits for the local
// API server to shut down, and moves etcd's leadership to another member.
func (n *node) beforeEtcdStops() {
	view := resources.View{Source: n.state}
	staticpods.AwaitAPIServerStop(view, n.runtime)
	if err := balancer.HandOverEtcdLeadership(view); err != nil {
		n.log.Warn("hand over etcd's leadership; etcd will do so as it stops", zap.Error(err))
	}
}
