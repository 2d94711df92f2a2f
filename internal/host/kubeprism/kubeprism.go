//go:build linux

// Package kubeprism implements what Talos calls KubePrism: a TCP load balancer on
// loopback through which a node reaches whichever API server is ready.
//
// It runs as a process of its own. The agent sends it [Settings] over a Unix socket,
// and it keeps using the last ones, and checking readiness, while the agent is down.
// New settings close no connection. A connection to an API server that has failed is
// closed, as its client would otherwise wait on it.
package kubeprism

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"slices"
	"sync"

	"github.com/tholepin/thole/internal/host/files"
)

// Settings say where connections go. Their JSON is read by processes that an earlier
// release started, so fields can be added and not changed.
type Settings struct {
	Upstreams []Upstream `json:"upstreams"`
	// Partial adds Upstreams to the known ones instead of replacing them. An agent that
	// has just started needs the old ones to reach Kubernetes and learn the full list.
	Partial bool `json:"partial"`
	// Refuse rejects a new connection while no upstream accepts. Otherwise the connection
	// waits, so that its client continues as soon as one does, with no backoff.
	Refuse bool `json:"refuse"`
	// Pause delays every client's requests by RequestedPause whenever it changes to a
	// value that is not empty.
	Pause string `json:"pause,omitempty"`
	// Credentials are for the readiness checks. If nil, the last ones stay in use.
	Credentials *Credentials `json:"credentials,omitempty"`
}

// Upstream is an API server's host and port.
type Upstream struct {
	Address string `json:"address"`
	Route   Route  `json:"route"`
	// Announced is true while the server is in the "kubernetes" Service, which it leaves as it begins to stop.
	Announced bool `json:"announced,omitempty"`
}

// Route is how an upstream is reached. Among ready upstreams the lowest is preferred.
type Route int

const (
	// Local is the node's own API server.
	Local Route = iota
	// Direct is another control plane's own address.
	Direct
	// Indirect is a load balancer or a virtual IP. Its connections can break while their
	// API server is healthy, for example when the address moves.
	Indirect
)

// Credentials are in PEM.
type Credentials struct {
	CAs string `json:"cas"`
	// Certificate is followed by its key.
	Certificate string `json:"certificate"`
}

// Status is the answer to new settings.
type Status struct {
	// Ready is true if an upstream has passed its last check.
	Ready bool `json:"ready"`
}

// Run forwards the connections to an address, and takes settings on a Unix socket,
// until the context ends. The socket's folder must keep other users out.
func Run(ctx context.Context, address, socket string) error {
	var config net.ListenConfig
	clients, err := config.Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer clients.Close()
	if err := files.Remove(socket); err != nil {
		return fmt.Errorf("remove the last control socket: %w", err)
	}
	control, err := config.Listen(ctx, "unix", socket)
	if err != nil {
		return err
	}
	log.Printf("listening on %s", address)

	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	p := &proxy{checks: map[string]context.CancelFunc{}}
	running.Go(func() { p.pool.serve(ctx, clients) })
	server := p.controlServer(ctx)
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.Serve(control); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve the control socket: %w", err)
	}
	return nil
}

// proxy is a pool, and the checks of its upstreams.
type proxy struct {
	pool pool

	mu          sync.Mutex
	upstreams   []Upstream
	credentials *Credentials
	lastPause   string
	// checks has, by upstream address, the function that stops its readiness checks.
	checks map[string]context.CancelFunc
}

// apply puts new settings into effect, or changes nothing if it fails. The checks that
// it starts end with the context.
func (p *proxy) apply(ctx context.Context, settings Settings) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	credentials := p.credentials
	renewed := settings.Credentials != nil && (credentials == nil || *credentials != *settings.Credentials)
	if renewed {
		credentials = settings.Credentials
	}
	security, err := credentials.tls()
	if err != nil {
		return err
	}

	wanted := slices.Clone(settings.Upstreams)
	for _, known := range p.upstreams {
		if settings.Partial && !hasAddress(wanted, known.Address) {
			wanted = append(wanted, known)
		}
		stays := func(one Upstream) bool { return one.Address == known.Address && one.Announced }
		if known.Announced && !settings.Partial && !slices.ContainsFunc(wanted, stays) {
			p.pool.prepareForShutdown(known.Address)
		}
	}
	if settings.Pause != "" && settings.Pause != p.lastPause {
		p.lastPause = settings.Pause
		p.pool.pause(RequestedPause, func(*upstreamConn) bool { return true })
	}
	p.upstreams, p.credentials = wanted, credentials
	p.pool.set(wanted)
	p.pool.refuse.Store(settings.Refuse)

	for address, stop := range p.checks {
		if renewed || !hasAddress(wanted, address) {
			stop()
			delete(p.checks, address)
		}
	}
	for _, one := range wanted {
		if security != nil && p.checks[one.Address] == nil {
			ctx, stop := context.WithCancel(ctx)
			p.checks[one.Address] = stop
			go p.pool.checkReadiness(ctx, one.Address, security)
		}
	}
	return nil
}

func hasAddress(upstreams []Upstream, address string) bool {
	return slices.ContainsFunc(upstreams, func(one Upstream) bool { return one.Address == address })
}
