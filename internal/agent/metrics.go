package agent

import "github.com/tholepin/thole/internal/reconcile"

func (n *node) metricsControllers() []reconcile.Controller { return nil }
