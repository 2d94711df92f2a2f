// Package openfirewall opens the node's ports in the host's firewall, if the host's owner has asked
// for that.
//
// The rules follow the config and the other nodes, and are added again after a boot or when a
// firewall starts late. Each is recorded in the ledger of host changes, so that it can be removed.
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
	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const recheckPeriod = 15 * time.Second

type opener struct {
	host hostFirewall
	// applied has, for each ledger owner, the openings and the firewall's state when its rules were
	// last found to be in effect.
	applied map[string]string
}

// Controller opens the firewall if wanted is set, and otherwise removes its rules. With
// maintenance, it opens the Talos API even while the node has no config.
func Controller(hostLedger *ledger.Ledger, nodes *kube.Nodes, wanted, maintenance bool) reconcile.Controller {
	return controller(recordedFirewall{hostLedger}, nodes, wanted, maintenance)
}

func controller(host hostFirewall, nodes *kube.Nodes, wanted, maintenance bool) reconcile.Controller {
	o := opener{host: host, applied: map[string]string{}}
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
				clear(o.applied)
				p.Unfinished(host.UndoAll())
				return nil
			}

			p.After(recheckPeriod)
			for _, filter := range host.Filters() {
				p.Unfinished(o.open(filter, "ports", node.FirewallRules()))
				// Until the Nodes are known, leave the rules of an earlier agent as they are.
				if node == nil || nodes.Complete() {
					p.Unfinished(o.open(filter, "peers", node.PeerFirewallRules(peers(node, nodes.All()))))
				}
			}
			return nil
		},
	}
}

// open writes one group of rules. It does nothing if they and the firewall are unchanged, because
// the firewall's tools are slow.
func (o opener) open(filter firewall.Filter, group string, openings []hostspec.Opening) error {
	owner, key := filter.Name+"-"+group, fmt.Sprint(openings, filter.State)
	if o.applied[owner] == key {
		return nil
	}
	delete(o.applied, owner)
	if err := o.host.Open(filter, owner, openings); err != nil {
		return fmt.Errorf("open the host's firewall: %w", err)
	}
	// A write that changed the firewall is checked again by the next pass. Otherwise a reload
	// that restores the state from before the write would look like no change.
	if slices.ContainsFunc(o.host.Filters(), func(now firewall.Filter) bool { return now.Name == filter.Name && now.State == filter.State }) {
		o.applied[owner] = key
	}
	return nil
}

// peers returns the source address of each other node's pod network tunnel.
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
