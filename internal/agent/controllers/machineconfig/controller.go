package machineconfig

import (
	"context"
	"errors"

	"github.com/siderolabs/talos/pkg/machinery/resources/cluster"
	"go.uber.org/zap"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/resources"
)

// Controller publishes the parts of the config that Talos clients read as resources, and sets the
// level of the agent's log.
func Controller(level zap.AtomicLevel) reconcile.Controller {
	return reconcile.Controller{
		Name:    "config",
		Inputs:  resources.NodeAnd(resources.StoredConfigFaults),
		Outputs: []resources.Ref{resources.ClusterInfo, resources.OSRoot, resources.KubernetesRoot, resources.EtcdRoot, resources.Diagnostics},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			node := resources.Node(p)
			if node == nil {
				p.Unfinished(reconcile.Waiting("a machine config"))
				return nil
			}
			if faults := resources.StoredConfigFaults.Get(p); faults != nil {
				resources.Diagnose(p, "stored-config", "the stored config keeps running, but does not pass this version's checks; apply a corrected one", errors.New(faults.Note))
			}
			if node.Debug {
				level.SetLevel(zap.DebugLevel)
			} else {
				level.SetLevel(zap.InfoLevel)
			}

			resources.ClusterInfo.Put(p, cluster.InfoSpec{ClusterID: node.Cluster.ID, ClusterName: node.Cluster.Name})
			resources.OSRoot.Put(p, node.OSRoot())
			if node.ControlPlane != nil {
				keys := node.Secrets()
				resources.KubernetesRoot.Put(p, keys.Kubernetes)
				resources.EtcdRoot.Put(p, keys.Etcd)
			}
			return nil
		},
	}
}
