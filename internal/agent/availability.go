package agent

import (
	"github.com/tholepin/thole/internal/agent/controllers/backups"
	"github.com/tholepin/thole/internal/agent/controllers/vip"
	"github.com/tholepin/thole/internal/agent/reconcile"
)

func (n *node) availabilityControllers() []reconcile.Controller {
	return []reconcile.Controller{
		vip.Controller(),
		n.etcd.Snapshots(n.options.SnapshotEvery, n.options.SnapshotsKept),
		backups.Controller(),
	}
}
