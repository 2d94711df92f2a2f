package manifests

import (
	"context"
	"sync"

	"k8s.io/client-go/tools/leaderelection"

	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/resources"
)

const leaseName = "thole-manifests"

// leadership is what this node knows of the Lease. The zero value means that it knows no holder.
type leadership struct {
	leading bool
	// peer is the other control plane that was last seen to hold the Lease.
	peer string
}

// waitReason says why a node that is not the leader does not write an object.
func (l leadership) waitReason() string {
	reason := "it waits for the Lease kube-system/" + leaseName
	if l.peer != "" {
		reason += ", which control plane " + l.peer + " holds"
	}
	return reason
}

// election elects the leader, the one control plane that writes objects.
type election struct {
	mu    sync.Mutex
	state leadership
	// cancel ends the context that current returned last.
	cancel context.CancelFunc
}

// run competes for the Lease until the context ends, and then releases it.
func (e *election) run(ctx context.Context, access resources.Access, node string, timing Timing) error {
	lease := kube.Election{Lease: leaseName, Node: node, Duration: timing.LeaseDuration, Retry: timing.LeaseRetry}
	// The first two callbacks run in goroutines of their own, possibly after the third.
	return lease.Run(ctx, access, leaderelection.LeaderCallbacks{
		OnStartedLeading: func(term context.Context) {
			e.update(func(l *leadership) { l.leading = l.leading || term.Err() == nil })
		},
		OnNewLeader: func(holder string) {
			if holder != node {
				e.update(func(l *leadership) { l.peer = holder })
			}
		},
		OnStoppedLeading: func() { e.update(func(l *leadership) { *l = leadership{} }) },
	})
}

func (e *election) update(change func(*leadership)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	before := e.state
	change(&e.state)
	if e.state != before && e.cancel != nil {
		e.cancel()
	}
}

// current returns the leadership, and a context that ends when that changes or when
// current is called again.
func (e *election) current(ctx context.Context) (context.Context, leadership) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.cancel != nil {
		e.cancel()
	}
	ctx, e.cancel = context.WithCancel(ctx)
	return ctx, e.state
}
