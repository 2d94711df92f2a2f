package manifests

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/resources"
)

// Timing is how patient the controllers are.
type Timing struct {
	// Standing is how long a failure lasts before it is a Diagnostic.
	Standing time.Duration
	// Silence is how long a control plane that disagrees is waited for.
	Silence time.Duration
	// Recheck is how often all objects are looked at when nothing has changed.
	Recheck time.Duration
}

// DefaultTiming is that of a node.
var DefaultTiming = Timing{Standing: 10 * time.Second, Silence: 3 * time.Minute, Recheck: 10 * time.Minute}

// Apply creates, updates and prunes the objects, and publishes a status for each.
func Apply(timing Timing) reconcile.Controller {
	a := &applier{timing: timing, changed: make(chan struct{}, 1), failures: diagnostics{after: timing.Standing}}
	return reconcile.Controller{
		Name:    "manifests-apply",
		Inputs:  []resources.Ref{resources.WantedManifests, resources.KubeAccess, resources.APIServerStatus},
		Outputs: []resources.Ref{resources.ManifestStatus, resources.ManifestObjects, resources.ManifestErrors, resources.Diagnostics},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			// Read first, a version that is out of date only brings one more start.
			version := resources.WantedManifests.Version(p)
			set := resources.WantedManifests.Get(p)
			if set == nil {
				a.store(report{outcomes: map[ref]outcome{}})
				return nil
			}
			if access := resources.ReadyKubeAccess(p); access != nil {
				a.start(p, *access, *set, version)
			} else {
				p.Unfinished(reconcile.Waiting("the API server"))
			}
			a.publish(p, *set)
			return nil
		},
	}
}

type applier struct {
	timing Timing
	// changed tells the sweeper of a change in an inventory.
	changed  chan struct{}
	failures diagnostics

	mu   sync.Mutex
	last report
}

// start sweeps in a task, so that a new config need not wait for a slow object.
func (a *applier) start(p *reconcile.Pass, access resources.Access, set resources.ManifestSet, version string) {
	wake := p.Wake
	_, err := p.Go(reconcile.Task{Name: "sweep", Key: []any{access, version}, Work: func(ctx context.Context, working func()) error {
		target, err := newCluster(access)
		if err != nil {
			return err
		}
		working()
		peers := &roster{configMaps: target.typed.CoreV1().ConfigMaps(metav1.NamespaceSystem), node: set.Node, silence: a.timing.Silence}
		(&sweeper{cluster: target, roster: peers, set: set, recheck: a.timing.Recheck}).run(ctx, a.changed, func(result report) {
			a.store(result)
			wake()
		})
		return nil
	}})
	p.Unfinished(err)

	watching, err := p.Go(reconcile.Task{Name: "watch", Key: access, Work: func(ctx context.Context, working func()) error {
		client, err := kube.Client(access)
		if err != nil {
			return err
		}
		return kube.Notify(ctx, client.CoreV1().ConfigMaps(metav1.NamespaceSystem), inventories, func() {
			select {
			case a.changed <- struct{}{}:
			default:
			}
		}, working)
	}})
	p.Unfinished(reconcile.Until(watching, err, "the inventories"))
}

// store keeps the last outcomes if the sweep came to none.
func (a *applier) store(result report) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if result.outcomes == nil {
		result.outcomes = a.last.outcomes
	}
	a.last = result
}

func (a *applier) publish(p *reconcile.Pass, set resources.ManifestSet) {
	a.mu.Lock()
	last := a.last
	a.mu.Unlock()

	var (
		problems []problem
		awaited  []string
		behind   = map[string]bool{}
	)
	for _, next := range statuses(set, last.outcomes) {
		resources.ManifestObjects.ID(next.id).Put(p, next.ObjectStatus)
		switch next.State {
		case resources.ObjectFailed:
			resources.ManifestErrors.ID(next.id).Put(p, resources.ObjectError{Error: next.err.Error()})
			problems = append(problems, problem{id: next.id, text: fmt.Sprintf("%s of manifest %s: %s", next.id, next.Manifest, next.Reason)})
		case resources.ObjectDeferred, resources.ObjectPending:
			awaited = append(awaited, fmt.Sprintf("%s of manifest %s: %s", next.id, next.Manifest, next.Reason))
		default:
			continue
		}
		behind[next.Manifest] = true
	}
	resources.ManifestStatus.Put(p, k8s.ManifestStatusSpec{
		ManifestsApplied: slices.DeleteFunc(slices.Clone(set.Manifests), func(id string) bool { return behind[id] }),
	})

	if last.err != nil {
		problems = slices.Insert(problems, 0, problem{id: "inventory", text: last.err.Error()})
	}
	if len(problems) > 0 {
		p.Unfinished(errors.New(andMore(problems[0].text, len(problems))))
	}
	if len(awaited) > 0 {
		p.Unfinished(reconcile.Waiting("%s", andMore(awaited[0], len(awaited))))
	}
	a.failures.publish(p, "manifest-objects", problems)
}

type status struct {
	resources.ObjectStatus
	id  string
	err error
}

// statuses joins the set with the outcomes, which may be those of an earlier set.
func statuses(set resources.ManifestSet, outcomes map[ref]outcome) []status {
	var all []status
	add := func(result outcome, subject entry, ignoredIn []string) {
		all = append(all, status{id: subject.String(), err: result.err, ObjectStatus: resources.ObjectStatus{
			Manifest: subject.Manifest, State: result.state, Reason: result.reason, Namespace: result.namespace, IgnoredIn: ignoredIn,
		}})
	}

	rest := maps.Clone(outcomes)
	for _, wanted := range set.Objects {
		subject := entryOf(wanted)
		result := rest[subject.ref]
		delete(rest, subject.ref)
		current := result.subject.Digest == subject.Digest && !result.forget && result.state != resources.ObjectKept
		if !current && result.state != resources.ObjectTakenOver && result.state != resources.ObjectFinished {
			result = outcome{state: resources.ObjectPending, reason: "it has not been looked at yet", namespace: result.namespace}
		}
		add(result, subject, wanted.IgnoredIn)
	}
	wanted := len(all)
	for _, result := range rest {
		if !result.forget {
			add(result, result.subject, nil)
		}
	}
	slices.SortFunc(all[wanted:], func(a, b status) int { return strings.Compare(a.id, b.id) })
	return all
}
