package agent

import (
	"github.com/tholepin/thole/internal/agent/controllers/etcd"
	"github.com/tholepin/thole/internal/agent/controllers/runtime"
	"github.com/tholepin/thole/internal/agent/controllers/services"
	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

func (n *node) etcdControllers() []reconcile.Controller {
	return []reconcile.Controller{
		runtime.Program(render.EtcdService),
		n.etcd.Controller(),
		etcd.Service(),
		services.Controller(n.store, services.Service{
			ID: render.EtcdService, User: n.users.Etcd, Probe: etcd.Probe,
			BeforeStart: func(resources.ServiceSpec) error { return n.etcd.MayStart() },
			BeforeStop:  n.beforeEtcdStops,
		}),
	}
}
