package manifests

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/retry"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/resources"
)

const (
	// slowStep is how long an object may delay the next, as it would behind a dead webhook.
	slowStep    = 250 * time.Millisecond
	maxInFlight = 16

	longestRetry = 30 * time.Second
)

// report is the result of a sync.
type report struct {
	outcomes map[ref]outcome
	// err is a failure to read or write the inventories.
	err error
}

// syncer brings the cluster in line with one set of manifests.
type syncer struct {
	cluster     *cluster
	inventories *inventoryStore
	set         resources.ManifestSet
	recheck     time.Duration

	// done has the outcomes that need no retry, so that one failing object does not have
	// all the others read again. They hold until recheckAt, or until peers changes.
	done      map[ref]outcome
	recheckAt time.Time
	peers     []inventory
}

// run syncs whenever it is asked to or something is due, until the context ends.
func (s *syncer) run(ctx context.Context, changed <-chan struct{}, publish func(report)) {
	backoff := reconcile.Backoff{Longest: longestRetry}
	for {
		result := s.sync(ctx)
		if ctx.Err() != nil {
			return
		}
		publish(result)

		delay := time.Until(s.recheckAt)
		if result.err != nil || len(result.outcomes) > len(s.done) {
			delay = backoff.Next()
		} else {
			backoff.Reset()
		}
		if len(s.inventories.disagreeing) > 0 {
			delay = min(delay, s.inventories.heartbeatPeriod())
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-time.After(delay):
		}
	}
}

func (s *syncer) sync(ctx context.Context) report {
	// Each sync discovers the kinds anew, as CRDs come and go.
	defer s.cluster.mapper.ResetWithContext(ctx)

	own, peers, err := s.inventories.list(ctx)
	if err != nil {
		return report{err: err}
	}
	// The inventory is written first, so that a crash leaves no object unlisted.
	saveErr := s.inventories.save(ctx, &own, entriesFor(own.entries, s.set))
	samePeers := slices.EqualFunc(peers, s.peers, func(a, b inventory) bool {
		return a.node == b.node && a.expired() == b.expired() && slices.Equal(a.entries, b.entries)
	})
	if !samePeers || !time.Now().Before(s.recheckAt) {
		s.done, s.recheckAt, s.peers = nil, time.Now().Add(s.recheck), peers
	}

	known, index := observed{noPruneReason: s.set.NoPruneReason, unsaved: saveErr != nil}, indexEntries(own, peers)
	outcomes := s.runSteps(orderedSteps(s.set, own.entries), func(next step) outcome { return s.syncObject(ctx, next, known, index) })
	if saveErr != nil {
		return report{outcomes: outcomes, err: saveErr}
	}
	s.done = maps.Clone(outcomes)
	maps.DeleteFunc(s.done, func(_ ref, result outcome) bool { return result.err != nil || result.state == resources.ObjectPending })

	// A Job that was created must be recorded, even if a new set has just ended this task.
	saveCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	if err := s.inventories.save(saveCtx, &own, entriesAfter(own.entries, outcomes)); err != nil {
		return report{outcomes: outcomes, err: err}
	}
	return report{outcomes: outcomes, err: s.inventories.expirePeers(ctx, own, peers)}
}

// step is the work on one object.
type step struct {
	entry
	// wanted is nil if the object is only in the inventory.
	wanted config.Object
	// unordered lets the next step begin at once.
	unordered bool
}

// orderedSteps starts with the built-in objects, which the cluster's start waits for and
// which need no others. Namespaces and CRDs come next. Pruning is last, in reverse.
func orderedSteps(set resources.ManifestSet, entries []entry) []step {
	var builtin, namespaces, crds, others, unwanted []step
	listed := map[ref]bool{}
	for _, wanted := range set.Objects {
		next := step{entry: entryOf(wanted), wanted: wanted.Object, unordered: wanted.Builtin}
		listed[next.ref] = true
		switch {
		case wanted.Builtin:
			builtin = append(builtin, next)
		case next.groupKind() == namespaceKind:
			namespaces = append(namespaces, next)
		case next.groupKind() == crdKind:
			crds = append(crds, next)
		default:
			others = append(others, next)
		}
	}
	for _, old := range slices.Backward(entries) {
		if !listed[old.ref] {
			unwanted = append(unwanted, step{entry: old})
		}
	}
	return slices.Concat(builtin, namespaces, crds, others, unwanted)
}

// runSteps runs the steps that are not done yet, and returns the outcomes of all.
func (s *syncer) runSteps(steps []step, run func(step) outcome) map[ref]outcome {
	var group errgroup.Group
	group.SetLimit(maxInFlight)
	results := make([]outcome, len(steps))
	for i, next := range steps {
		if result, ok := s.done[next.ref]; ok {
			results[i] = result
			continue
		}
		ended := make(chan struct{})
		group.Go(func() error {
			defer close(ended)
			results[i] = run(next)
			return nil
		})
		if !next.unordered {
			select {
			case <-ended:
			case <-time.After(slowStep):
			}
		}
	}
	_ = group.Wait() // Failures are outcomes.

	outcomes := map[ref]outcome{}
	for _, result := range results {
		outcomes[result.subject.ref] = result
	}
	return outcomes
}

// syncObject reads an object, decides, and acts.
func (s *syncer) syncObject(ctx context.Context, next step, known observed, index entryIndex) outcome {
	version, decide := next.Version, decideWanted
	if next.wanted == nil {
		// The version that the object was written in may no longer be served.
		version, decide = "", decideUnwanted
	}

	var result outcome
	at, err := s.cluster.locate(ctx, next.ref, version)
	switch {
	case next.wanted == nil && errors.Is(err, errNotServed):
		// The object was deleted with its CRD.
		_, result = decide(next.entry, known)
		err = nil
	case err == nil:
		known.entries = index.lookup(next.ref, at.namespace != "")
		raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
		err = retry.OnError(retry.DefaultRetry, raced, func() (err error) {
			if known.live, known.managedBy, err = s.cluster.inspect(ctx, at); err != nil {
				return err
			}
			var what action
			what, result = decide(next.entry, known)
			return at.perform(ctx, what, next.wanted, known.live)
		})
	}
	if err != nil {
		result = outcome{state: resources.ObjectFailed, reason: explain(err), err: err}
		if next.wanted == nil {
			result.reason = "prune it: " + result.reason
		}
	}
	result.subject, result.namespace = next.entry, at.namespace
	return result
}
