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
	// founderLimit ends the wait, as this node may have come to replace a broken server.
	founderLimit = 20 * time.Second
	founderPoll  = 100 * time.Millisecond
	// allocatorsMade passes once a server has stored the first records of Service
	// addresses and node ports. One that loses the race for those may exit a minute later.
	allocatorsMade = "/readyz/poststarthook/start-service-ip-repair-controllers"
)

// hasJoined tells a member that came to others from the one that founded the cluster.
func hasJoined(membership resources.Membership) bool {
	return membership.Origin != nil && membership.Origin.Token == "" && len(membership.Peers) > 0
}

// awaitFounder holds a joining node's first API server until another is far enough
// along for the two not to get in each other's way.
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

// awaitAny asks all at once, as a server that is starting takes a connection and says nothing.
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
