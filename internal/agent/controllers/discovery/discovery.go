// Package discovery announces this node to the cluster, and finds the other nodes.
//
// It uses Talos's terms. A registry is a place where nodes announce themselves: the annotations of
// Kubernetes Nodes, or an external discovery service. An Affiliate is what all registries say about
// one node ID, and a Member is an Affiliate that has a node name. KubeSpan, the WireGuard mesh,
// takes its peers from them.
//
// A record is dropped only when its registry reports it gone. While a registry is unreachable, and
// after a restart, the last known records are used. One change costs the same in a cluster of any
// size, because the registries pass their changes directly to one controller; in Talos that
// controller lists the whole state.
package discovery

import (
	"time"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/kube"
)

// Controllers returns the package's controllers. operatingSystem is the name that the node
// announces for its OS.
func Controllers(disk *store.Store, nodes *kube.Nodes, operatingSystem string, now func() time.Time) []reconcile.Controller {
	fromService := &inbox{}
	return []reconcile.Controller{
		identityController(disk),
		localController(disk, operatingSystem),
		pushController(nodes, now),
		serviceController(fromService),
		membersController(disk, nodes, fromService, now),
	}
}
