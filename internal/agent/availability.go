package agent

import (
	"github.com/tholepin/thole/internal/node/vip"
	"github.com/tholepin/thole/internal/reconcile"
)

func (n *node) availabilityControllers() []reconcile.Controller {
	return []reconcile.Controller{
		vip.Controller(),
		n.etcd.Snapshots(n.options.SnapshotEvery, n.options.SnapshotsKept),
	}
}
