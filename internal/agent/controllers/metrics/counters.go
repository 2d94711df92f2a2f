package metrics

import (
	"context"
	"fmt"
	"strings"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/tholepin/thole/internal/resources"
)

// counters count events that may begin and end between two scrapes.
type counters struct {
	errors, restarts *prometheus.CounterVec
	// hasRun has the services that have been seen running.
	hasRun map[string]bool
}

func newCounters() *counters {
	return &counters{
		errors: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "thole_controller_errors_total", Help: "Failures of a controller. One that repeats unchanged counts once.",
		}, []string{"controller"}),
		restarts: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "thole_service_restarts_total", Help: "Times that a service has started again, after a crash or a change.",
		}, []string{"service"}),
		hasRun: map[string]bool{},
	}
}

// follow watches the state directly, because a controller's pass would merge several changes into
// one.
func (c *counters) follow(ctx context.Context, st state.State, following func()) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// A service that is already running when the watch starts has not restarted.
	clear(c.hasRun)
	changes := make(chan state.Event)
	for _, kind := range []resources.Ref{resources.Waits, resources.ServiceStatuses} {
		if err := st.WatchKind(ctx, kind.Pointer(), changes, state.WithBootstrapContents(true)); err != nil {
			return fmt.Errorf("watch %s: %w", kind.Pointer().Type(), err)
		}
	}
	following()
	for {
		select {
		case <-ctx.Done():
			return nil
		case change := <-changes:
			switch change.Type {
			case state.Errored:
				return change.Error
			case state.Created, state.Updated:
				c.count(change)
			}
		}
	}
}

// count updates the counters for one change. It creates each series at zero as early as it can, so
// that Prometheus sees the first increment.
func (c *counters) count(change state.Event) {
	id := change.Resource.Metadata().ID()
	if wait := resources.SpecOf[resources.Wait](change.Resource); wait != nil {
		if errors := c.errors.WithLabelValues(controllerName(id)); wait.Failing {
			errors.Inc()
		}
	}
	if status := resources.SpecOf[resources.ServiceStatus](change.Resource); status != nil {
		restarts, old := c.restarts.WithLabelValues(id), resources.SpecOf[resources.ServiceStatus](change.Old)
		if status.State == resources.Running && (old == nil || old.State != resources.Running) {
			if c.hasRun[id] {
				restarts.Inc()
			}
			c.hasRun[id] = true
		}
	}
}

// controllerName strips from a Wait's ID its sort number, which changes between releases.
func controllerName(waitID string) string {
	_, name, _ := strings.Cut(waitID, "-")
	return name
}
