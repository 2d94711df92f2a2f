// Package vip keeps each virtual IP (VIP) on one control plane whose API server is ready.
//
// The owner is the node that has the address's lease in etcd. It adds the address with a kernel
// lifetime that ends before the lease can, and renews both. So an owner that is killed, hangs or is
// cut off loses the address before another node gets it, even if none of its code runs.
package vip

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/etcdclient"
	"github.com/tholepin/thole/internal/host/floating"
	"github.com/tholepin/thole/internal/host/links"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// Controller runs a candidate for each virtual IP in the config.
func Controller() reconcile.Controller {
	var owned sync.Map
	return reconcile.Controller{
		Name:    "shared-address",
		Inputs:  resources.NodeAnd(resources.EtcdMembership, resources.APIServerStatus, resources.Intent),
		Outputs: []resources.Ref{resources.SharedAddresses},
		Reconcile: func(agent context.Context, p *reconcile.Pass) error {
			node := resources.ControlPlane(p)
			// A node that is shutting down gives up its addresses now, while its etcd still runs.
			if node == nil || len(node.ControlPlane.VIPs) == 0 || resources.Intent.Get(p).Halts(render.KubeletService) {
				return nil
			}
			membership := resources.EtcdMembership.Get(p)
			if err := checkEligible(membership, resources.APIServerStatus.Get(p)); err != nil {
				p.Unfinished(err)
				return nil
			}
			all, err := links.List()
			if err != nil {
				return err
			}

			ca := node.ControlPlane.Etcd.CA
			for _, vip := range node.ControlPlane.VIPs {
				link, err := linkFor(vip, all)
				if err != nil {
					p.Unfinished(err)
					continue
				}
				address := floating.Address{Link: link, Addr: vip.Address}
				_, err = p.Go(reconcile.Task{Name: vip.Address.String(), Key: []any{address, membership.ID, ca}, Work: func(ctx context.Context, working func()) error {
					client, err := etcdclient.Dial(ctx, ca, etcdclient.Local)
					if err != nil {
						return err
					}
					defer client.Close()
					return candidate{
						election: &etcdElection{client: client, key: "thole:vip:" + vip.Address.String(), self: membership.ID}, address: address,
						report: func(hasAddress bool) { owned.Store(address, hasAddress); working(); p.Wake() },
					}.run(ctx, agent)
				}})
				if err != nil {
					p.Unfinished(fmt.Errorf("run the election for %s: %w", vip.Address, err))
				}
				hasAddress, _ := owned.Load(address)
				resources.SharedAddresses.ID(vip.Address.String()).Put(p, resources.SharedAddress{Link: link, Held: hasAddress == true && err == nil})
			}
			return nil
		},
	}
}

// checkEligible returns why the node must not have a virtual IP, or nil.
func checkEligible(membership *resources.Membership, server *resources.APIServerHealth) error {
	switch {
	case membership == nil || !membership.Voting || membership.Leaving || membership.ID == "":
		return reconcile.Waiting("this node to be a voting member of etcd")
	case server == nil || !server.Ready:
		return reconcile.Waiting("the API server")
	default:
		return nil
	}
}

// linkFor returns the link that the config names or, if there is none, one on the address's subnet.
// A config written for Talos may use link names that this host does not have.
func linkFor(vip config.VIP, all []links.Link) (string, error) {
	if slices.ContainsFunc(all, func(link links.Link) bool { return link.Name == vip.Link }) {
		return vip.Link, nil
	}
	for _, link := range all {
		if slices.ContainsFunc(link.Addresses, func(subnet netip.Prefix) bool { return subnet.Contains(vip.Address) }) {
			return link.Name, nil
		}
	}
	return "", fmt.Errorf("find a link for the virtual IP %s: none that is up is called %q or is on its subnet", vip.Address, vip.Link)
}
