package agent

import (
	"github.com/tholepin/thole/internal/agent/controllers/kubelet"
	"github.com/tholepin/thole/internal/agent/controllers/runtime"
	"github.com/tholepin/thole/internal/agent/controllers/services"
	"github.com/tholepin/thole/internal/agent/controllers/staticpods"
	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

func (n *node) kubeletControllers() []reconcile.Controller {
	view := resources.View{Source: n.state}
	return []reconcile.Controller{
		runtime.Program(render.KubeletService),
		staticpods.MachinePods(n.ledger),
		kubelet.Service(n.podServer.Token),
		services.Controller(n.store, services.Service{
			ID: render.KubeletService, Probe: kubelet.Probe(view), BeforeStart: kubelet.BeforeStart(view),
			RestartedBy: []resources.Single[resources.RestartRequest]{resources.PodHandoverRestart, resources.PodAdmissionRestart},
		}),
	}
}
