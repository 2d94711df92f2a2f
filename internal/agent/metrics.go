package agent

import (
	"github.com/tholepin/thole/internal/node/metrics"
	"github.com/tholepin/thole/internal/reconcile"
)

func (n *node) metricsControllers() []reconcile.Controller {
	if n.options.MetricsListen == "" {
		return nil
	}
	return []reconcile.Controller{metrics.Controller(n.options.MetricsListen, n.state, "")}
}
