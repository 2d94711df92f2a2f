// Package metrics serves the node's state to Prometheus.
//
// Every figure is derived from the state or the disk, so no controller knows of
// metrics. The port asks for no credentials, and therefore shows only names,
// counts and times: never the text of a Wait.
package metrics

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/resources"
)

const (
	scrapeTimeout   = 10 * time.Second
	parallelScrapes = 4
)

// Controller serves /metrics on an address. root is a prefix for the certificates' paths, which
// only tests set.
func Controller(address string, st state.State, root string) reconcile.Controller {
	counts, registry := newCounters(), prometheus.NewRegistry()
	registry.MustRegister(
		counts.errors, counts.restarts, gauges{state: resources.View{Source: st}, root: root},
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: parallelScrapes, ErrorHandling: promhttp.ContinueOnError}))

	return reconcile.Controller{
		Name: "metrics",
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			counting, err := p.Go(reconcile.Task{Name: "count", Work: func(ctx context.Context, working func()) error { return counts.follow(ctx, st, working) }})
			p.Unfinished(reconcile.Until(counting, err, "the changes to count"))
			listening, err := p.Go(reconcile.Task{Name: "serve", Work: func(ctx context.Context, working func()) error { return serve(ctx, address, routes, working) }})
			p.Unfinished(reconcile.Until(listening, err, "the port of --metrics-listen"))
			return nil
		},
	}
}

func serve(ctx context.Context, address string, routes http.Handler, listening func()) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: routes, ReadTimeout: scrapeTimeout, WriteTimeout: scrapeTimeout, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 16 << 10}
	defer server.Close()
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	listening()
	return fmt.Errorf("serve %s: %w", address, server.Serve(listener))
}
