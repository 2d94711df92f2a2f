package controlplane

import (
	"context"
	"crypto/tls"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/probe"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const (
	// founderLimit bounds the wait for another API server, because this node may be replacing a
	// broken one.
	founderLimit = 20 * time.Second
	founderPoll  = 100 * time.Millisecond
	// allocatorsMade is a readiness check that passes once an API server has stored the first
	// allocation records for Service addresses and node ports. A server that loses the race to
	// create them may exit a minute later.
	allocatorsMade = "/readyz/poststarthook/start-service-ip-repair-controllers"
)

// hasJoined reports whether the member joined an existing cluster, as opposed to bootstrapping it.
func hasJoined(membership resources.Membership) bool {
	return membership.Origin != nil && membership.Origin.Token == "" && len(membership.Peers) > 0
}

// awaitFounder delays a joining node's first API server until another API server has passed
// allocatorsMade, so that the two do not race.
func awaitFounder(p *reconcile.Pass, node *render.Node, membership resources.Membership) error {
	access := resources.KubeAccess.Get(p)
	if access == nil {
		return reconcile.Waiting("this node's Kubernetes credentials")
	}
	var checks []string
	for _, host := range membership.Peers {
		checks = append(checks, "https://"+net.JoinHostPort(host, strconv.Itoa(int(node.Cluster.LocalAPIServerPort)))+allocatorsMade)
	}
	over, err := p.Go(reconcile.Task{Name: "founder", Work: func(ctx context.Context, _ func()) error {
		security, err := kube.TLS(*access)
		if err == nil {
			awaitAny(ctx, checks, security)
		}
		return err
	}})
	return reconcile.Until(over, err, "another control plane's API server to start")
}

// awaitAny returns when one of the URLs passes, or after founderLimit. It polls them in parallel,
// because a starting server accepts a connection and then does not answer.
func awaitAny(ctx context.Context, urls []string, security *tls.Config) {
	ctx, end := context.WithTimeout(ctx, founderLimit)
	defer end()
	var group sync.WaitGroup
	for _, url := range urls {
		group.Go(func() {
			defer end()
			endpoint := probe.NewEndpoint(url, security)
			defer endpoint.Close()
			for endpoint.Check(ctx) != nil {
				if reconcile.Pause(ctx, founderPoll) != nil {
					return
				}
			}
		})
	}
	group.Wait()
}
