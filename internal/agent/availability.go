package agent

import "github.com/tholepin/thole/internal/reconcile"

func (n *node) availabilityControllers() []reconcile.Controller { return nil }
