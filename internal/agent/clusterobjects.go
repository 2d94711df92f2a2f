package agent

import (
	"github.com/tholepin/thole/internal/agent/controllers/charts"
	"github.com/tholepin/thole/internal/agent/controllers/manifests"
	"github.com/tholepin/thole/internal/agent/controllers/servingcerts"
	"github.com/tholepin/thole/internal/agent/controllers/talosaccess"
	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/helm"
)

// clusterObjectControllers manage objects in Kubernetes. They act only on a control plane.
func (n *node) clusterObjectControllers() []reconcile.Controller {
	return []reconcile.Controller{
		manifests.Render(n.store, manifests.DefaultTiming),
		n.manifests.Controller(),
		charts.Controller(n.options.Bundle, helm.SyncApart, charts.DefaultTiming),
		talosaccess.Endpoints(),
		talosaccess.Accounts(n.now),
		servingcerts.PublishNames(n.nodes),
		servingcerts.Controller(),
	}
}
