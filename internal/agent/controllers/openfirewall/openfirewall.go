// Package openfirewall keeps the host's firewall open for the node, if its owner
// has asked for that. The rules follow the config and the other nodes, and come
// back after a boot or a firewall that starts late.
package openfirewall

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/firewall"
	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const lookPeriod = 15 * time.Second

type keeper struct {
	book *ledger.Ledger
	// settled is, for each owner, the wish and the firewall as they were last squared.
	settled map[string]string
}

// Controller opens the firewall, or takes out its rules if that is not wanted.
// With maintenance, a node that has no config needs its API too.
func Controller(book *ledger.Ledger, nodes *kube.Nodes, wanted, maintenance bool) reconcile.Controller {
	k := keeper{book: book, settled: map[string]string{}}
	changes := nodes.Subscribe(func(node kube.Node) any { return node.Addresses })
	return reconcile.Controller{
		Name:    "firewall",
		Inputs:  resources.NodeAnd(),
		Outputs: []resources.Ref{resources.FirewallTried},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			defer resources.FirewallTried.Put(p, resources.Milestone{})
			changes.Take(p.Wake)
			node := resources.Node(p)
			if !wanted || node == nil && !maintenance {
				clear(k.settled)
				p.Unfinished(book.UndoAll())
				return nil
			}

			p.After(lookPeriod)
			for _, filter := range firewall.Filters() {
				p.Unfinished(k.open(filter, "ports", node.Openings()))
				// Until the Nodes are known, the rules of an earlier agent stay.
				if node == nil || nodes.Complete() {
					p.Unfinished(k.open(filter, "peers", node.PeerOpenings(peers(node, nodes.All()))))
				}
			}
			return nil
		},
	}
}

// open spares the firewall's slow tools while nothing has changed.
func (k keeper) open(filter firewall.Filter, group string, openings []firewall.Opening) error {
	owner, key := filter.Name+"-"+group, fmt.Sprint(openings, filter.State)
	if k.settled[owner] == key {
		return nil
	}
	delete(k.settled, owner)
	rules, err := filter.Rules(openings)
	if err == nil {
		var changes []ledger.Change
		for _, rule := range rules {
			changes = append(changes, ledger.Opening(rule))
		}
		err = k.book.Converge(owner, changes...)
	}
	if err != nil {
		return fmt.Errorf("open the host's firewall: %w", err)
	}
	k.settled[owner] = key
	return nil
}

// peers returns the address from which each other node's tunnel sends.
func peers(node *render.Node, all []kube.Node) []netip.Prefix {
	if node == nil || len(node.NodeIPs()) == 0 {
		return nil
	}
	is4 := node.NodeIPs()[0].Is4()
	var hosts []netip.Prefix
	for _, peer := range all {
		if i := slices.IndexFunc(peer.Addresses, func(addr netip.Addr) bool { return addr.Is4() == is4 }); i >= 0 && peer.Name != node.Name() {
			hosts = append(hosts, netip.PrefixFrom(peer.Addresses[i], peer.Addresses[i].BitLen()))
		}
	}
	return hosts
}
