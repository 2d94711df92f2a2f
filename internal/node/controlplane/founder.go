package controlplane

import (
	"context"
	"net"
	"strconv"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"

	"github.com/tholepin/thole/internal/reconcile"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const (
	// founderLimit ends the wait, as this node may have come to replace a broken server.
	founderLimit = 20 * time.Second
	founderPoll  = 100 * time.Millisecond
)

func (c *component) isFirstOfAJoiner(membership resources.Membership) bool {
	ran, _ := c.guard.InUse() // Choosing the pod reports it.
	joined := membership.Origin != nil && membership.Origin.Token == "" && len(membership.Peers) > 0
	return c.name == k8s.APIServerID && joined && len(ran) == 0
}

// awaitFounder holds a joining node's first API server until another is ready. Servers
// that fill an empty etcd side by side get in each other's way.
func awaitFounder(p *reconcile.Pass, node *render.Node, membership resources.Membership) error {
	access := resources.KubeAccess.Get(p)
	if access == nil {
		return reconcile.Waiting("this node's Kubernetes credentials")
	}
	port := strconv.Itoa(int(node.Cluster.LocalAPIServerPort))
	over, err := p.Go(reconcile.Task{Name: "founder", Work: func(ctx context.Context, _ func()) error {
		ctx, cancel := context.WithTimeout(ctx, founderLimit)
		defer cancel()
		for {
			for _, host := range membership.Peers {
				if checkReady(ctx, "https://"+net.JoinHostPort(host, port), *access) == nil {
					return nil
				}
			}
			if reconcile.Pause(ctx, founderPoll) != nil {
				return nil
			}
		}
	}})
	return reconcile.Until(over, err, "another control plane's API server to be ready")
}
