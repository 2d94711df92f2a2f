package staticpods

import (
	"context"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// apiServerStopLimit bounds the delay of etcd's stop, as a kubelet that is down stops no pod.
const apiServerStopLimit = 15 * time.Second

var etcdStatus = resources.ServiceStatuses.ID(render.EtcdService)

// stopsWithEtcd reports whether the API server is to be withdrawn because etcd is stopping.
//
// An API server uses only its own node's etcd, and without it leaves its clients' requests
// hanging. Its own shutdown is the one way to move those clients with no request lost. That
// helps only if the other members keep a quorum.
func stopsWithEtcd(r resources.Reader) bool {
	status, membership := etcdStatus.Get(r), resources.EtcdMembership.Get(r)
	return status != nil && status.State == resources.Stopping && membership != nil && len(membership.Peers) >= 2
}

// AwaitAPIServerStop returns once an API server that stops with etcd has done so.
func AwaitAPIServerStop(r resources.Reader, containers Runtime) {
	ctx, cancel := context.WithTimeout(context.Background(), apiServerStopLimit)
	defer cancel()
	for stopsWithEtcd(r) {
		if seen, _ := look(ctx, containers, k8s.APIServerID, nil); !seen.running || reconcile.Pause(ctx, stopPoll) != nil {
			return
		}
	}
}
