package manifests

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/resources"
)

// Timing has the controllers' delays, which tests shorten.
type Timing struct {
	// DiagnosticAfter is how long a failure lasts before it is a Diagnostic.
	DiagnosticAfter time.Duration
	// PeerTimeout is how long a control plane that disagrees still counts without a heartbeat.
	PeerTimeout time.Duration
	// Recheck is how often all objects are checked when nothing has changed.
	Recheck time.Duration
	// LeaseDuration is how long the Lease outlasts a leader that has died.
	LeaseDuration time.Duration
	// LeaseRetry is how often the leader renews the Lease, and the others try to take it.
	LeaseRetry time.Duration
}

// DefaultTiming is the timing of a real node.
var DefaultTiming = Timing{
	DiagnosticAfter: 10 * time.Second, PeerTimeout: 3 * time.Minute, Recheck: 10 * time.Minute,
	LeaseDuration: 15 * time.Second, LeaseRetry: 2 * time.Second,
}

// NewApplier returns an Applier, which works once its controller runs.
func NewApplier(timing Timing) *Applier {
	return &Applier{timing: timing, changed: make(chan struct{}, 1), failures: diagnostics{after: timing.DiagnosticAfter}}
}

// Controller returns the applier's controller.
func (a *Applier) Controller() reconcile.Controller {
	return reconcile.Controller{
		Name:    "manifests-apply",
		Inputs:  []resources.Ref{resources.WantedManifests, resources.KubeAccess, resources.APIServerStatus},
		Outputs: []resources.Ref{resources.Manifests, resources.ManifestStatus, resources.ManifestObjects, resources.ManifestErrors, resources.Diagnostics},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			// The version is read before the set, so a race only restarts the task once more.
			version := resources.WantedManifests.Version(p)
			set := resources.WantedManifests.Get(p)
			if set == nil {
				a.store(report{outcomes: map[ref]outcome{}})
				return nil
			}
			if access := resources.ReadyKubeAccess(p); access != nil {
				a.elect(p, *access, set.Node)
				a.sync(p, *access, *set, version)
				a.watch(p, *access)
			} else {
				p.Unfinished(reconcile.Waiting("the API server"))
			}
			last := a.lastReport()
			publishStatus(p, *set, last, &a.failures)
			publishManifests(p, *set, last.outcomes)
			a.refreshed.Store(last.refreshes)
			return nil
		},
	}
}

// Applier creates, updates and prunes the objects, and publishes them with a status for each.
type Applier struct {
	timing Timing
	// changed asks for another sync.
	changed  chan struct{}
	failures diagnostics
	election election
	// yielding keeps this node out of the election, so that a peer gets the Lease.
	yielding atomic.Bool
	// refreshes counts the calls of Refresh, and refreshed those that have been answered.
	refreshes, refreshed atomic.Uint64

	mu   sync.Mutex
	last report
}

// elect takes part in the election. A pass that does not ask for the task stops it, which
// releases the Lease.
func (a *Applier) elect(p *reconcile.Pass, access resources.Access, node string) {
	if a.yielding.Load() {
		return
	}
	_, err := p.Go(reconcile.Task{Name: "election", Key: []any{access, node}, Work: func(ctx context.Context, _ func()) error {
		return a.election.run(ctx, access, node, a.timing)
	}})
	p.Unfinished(err)
}

// sync runs the syncer in a task, so that a new config need not wait for a slow object.
func (a *Applier) sync(p *reconcile.Pass, access resources.Access, set resources.ManifestSet, version string) {
	wake := p.Wake
	_, err := p.Go(reconcile.Task{Name: "sync", Key: []any{access, version}, Work: func(ctx context.Context, working func()) error {
		client, err := newCluster(access)
		if err != nil {
			return err
		}
		working()
		inventories := &inventoryStore{configMaps: client.typed.CoreV1().ConfigMaps(metav1.NamespaceSystem), node: set.Node, peerTimeout: a.timing.PeerTimeout}
		yield := func(yielding bool) {
			if a.yielding.Swap(yielding) != yielding {
				wake()
			}
		}
		objects := &syncer{cluster: client, inventories: inventories, election: &a.election, set: set, timing: a.timing, yield: yield, refreshes: a.refreshes.Load}
		objects.run(ctx, a.changed, func(result report) {
			a.store(result)
			wake()
		})
		return nil
	}})
	p.Unfinished(err)
}

// watch asks for a sync whenever an inventory changes.
func (a *Applier) watch(p *reconcile.Pass, access resources.Access) {
	watching, err := p.Go(reconcile.Task{Name: "watch", Key: access, Work: func(ctx context.Context, working func()) error {
		client, err := kube.Client(access)
		if err != nil {
			return err
		}
		return kube.Notify(ctx, client.CoreV1().ConfigMaps(metav1.NamespaceSystem), inventorySelector, a.requestSync, working)
	}})
	p.Unfinished(reconcile.Until(watching, err, "the inventories"))
}

func (a *Applier) requestSync() {
	select {
	case a.changed <- struct{}{}:
	default:
	}
}

// store records a report. If the sync failed before it reached the objects, their last outcomes stay.
func (a *Applier) store(result report) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if result.outcomes == nil {
		result.outcomes = a.last.outcomes
	}
	a.last = result
}

func (a *Applier) lastReport() report {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.last
}
