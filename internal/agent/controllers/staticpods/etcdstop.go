package staticpods

import (
	"context"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// apiServerStopLimit bounds how long etcd's stop is delayed, because the API server never stops if
// the kubelet is down.
const apiServerStopLimit = 15 * time.Second

var etcdStatus = resources.ServiceStatuses.ID(render.EtcdService)

// stopsWithEtcd reports whether the API server must be left out of the list because the local etcd
// is stopping.
//
// An API server uses only its own node's etcd, and without it leaves its clients' requests hanging.
// Shutting it down first is the only way to move those clients to another server with no request
// lost. That helps only if the other members keep a quorum.
func stopsWithEtcd(r resources.Reader) bool {
	status, membership := etcdStatus.Get(r), resources.EtcdMembership.Get(r)
	return status != nil && status.State == resources.Stopping && membership != nil && len(membership.Peers) >= 2
}

// AwaitAPIServerStop waits for the API server to exit, if it is being stopped ahead of etcd.
func AwaitAPIServerStop(r resources.Reader, containers Runtime) {
	ctx, cancel := context.WithTimeout(context.Background(), apiServerStopLimit)
	defer cancel()
	for stopsWithEtcd(r) {
		if seen, _ := observePod(ctx, containers, k8s.APIServerID, nil); !seen.running || reconcile.Pause(ctx, stopPoll) != nil {
			return
		}
	}
}
