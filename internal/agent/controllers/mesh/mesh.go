// Package mesh is KubeSpan: a WireGuard tunnel to every other affiliate, with the
// addresses, marks and peer states of Talos.
//
// An address belongs to one peer at most, and a newcomer cannot take it from its
// holder. Packets for a peer go into the tunnel even while it is down, with one
// exception: until it is up, the ports that nodes learn keys through are reached
// directly. They carry mutual TLS, and without this two nodes of which only one
// has the other's key would wait for each other for ever.
package mesh

import (
	"time"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/kube"
)

// Controllers returns the one that makes the node's key, which discovery waits
// for, and those that wait for discovery.
func Controllers(disk *store.Store, book *ledger.Ledger, nodes *kube.Nodes, now func() time.Time) (identity reconcile.Controller, rest []reconcile.Controller) {
	return identityController(disk), []reconcile.Controller{peersController(disk, nodes), tunnelController(disk, book, now), harvestController()}
}
