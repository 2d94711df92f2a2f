// Package mesh implements KubeSpan, Talos's WireGuard mesh: a tunnel to every affiliate (a node
// that discovery has found), with Talos's addresses, firewall marks and peer states.
//
// An address is routed to at most one peer, and a new peer cannot take it from its owner. Packets
// for a peer go into the tunnel even while it is down, with one exception: until it is up, the
// ports through which nodes learn each other's keys are reached directly. Those use mutual TLS.
// Without the exception, two nodes of which only one has the other's key would deadlock.
package mesh

import (
	"time"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/kube"
)

// Controllers returns the identity controller, which discovery depends on, and the rest, which
// depend on discovery.
func Controllers(disk *store.Store, hostLedger *ledger.Ledger, nodes *kube.Nodes, now func() time.Time) (identity reconcile.Controller, rest []reconcile.Controller) {
	return identityController(disk), []reconcile.Controller{peersController(disk, nodes), tunnelController(disk, hostLedger, now), harvestController()}
}
