// Package discovery tells the cluster about this node, and finds the others.
//
// Each registry yields records. Records with one node ID merge into an
// Affiliate, and each Affiliate with a name is a Member. A record is dropped only
// on its registry's word: while a registry is unreachable, and after a restart,
// the last known ones stand. A change costs the same in a cluster of any size,
// which is why registries hand their changes to one controller directly, where
// Talos has it list the state.
package discovery

import (
	"time"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/kube"
)

// Controllers returns all of discovery, for a host that runs the named system.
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
