package agent

import (
	"github.com/tholepin/thole/internal/agent/controllers/metrics"
	"github.com/tholepin/thole/internal/agent/reconcile"
)

func (n *node) metricsControllers() []reconcile.Controller {
	if n.options.MetricsListen == "" {
		return nil
	}
	return []reconcile.Controller{metrics.Controller(n.options.MetricsListen, n.state, "")}
}
