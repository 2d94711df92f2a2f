package manifests

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/retry"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/resources"
)

const (
	// Objects go in order, but one that is slow, as behind a dead webhook, is overtaken.
	overtakeAfter = 250 * time.Millisecond
	maxInFlight   = 16

	longestRetry = 30 * time.Second
)

// report is the result of a sweep.
type report struct {
	outcomes map[ref]outcome
	// err is about the inventories.
	err error
}

// sweeper brings the cluster in line with one set of manifests.
type sweeper struct {
	cluster *cluster
	roster  *roster
	set     resources.ManifestSet
	recheck time.Duration

	// settled outcomes stand until they are stale, or the peers want something else.
	settled map[ref]outcome
	stale   time.Time
	peers   []inventory
}

// run sweeps whenever an inventory changes or something is due, until the context ends.
func (s *sweeper) run(ctx context.Context, changed <-chan struct{}, publish func(report)) {
	backoff := reconcile.Backoff{Longest: longestRetry}
	for {
		result := s.sweep(ctx)
		if ctx.Err() != nil {
			return
		}
		publish(result)

		delay := time.Until(s.stale)
		if result.err != nil || len(result.outcomes) > len(s.settled) {
			delay = backoff.Next()
		} else {
			backoff.Reset()
		}
		if len(s.roster.heard) > 0 {
			delay = min(delay, s.roster.heartbeat())
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-time.After(delay):
		}
	}
}

func (s *sweeper) sweep(ctx context.Context) report {
	own, peers, err := s.roster.read(ctx)
	if err != nil {
		return report{err: err}
	}
	// The inventory is written first, so that a crash leaves no object unlisted.
	unrecorded := s.roster.save(ctx, &own, follow(own.entries, s.set))
	samePeers := slices.EqualFunc(peers, s.peers, func(a, b inventory) bool {
		return a.node == b.node && a.silentSince.Equal(b.silentSince) && reflect.DeepEqual(a.entries, b.entries)
	})
	if !samePeers || !time.Now().Before(s.stale) {
		s.settled, s.stale, s.peers = nil, time.Now().Add(s.recheck), peers
	}

	s.cluster.served.Clear()
	known, index := situation{hold: s.set.NoPruneReason, unrecorded: unrecorded != nil}, indexClaims(own, peers)
	outcomes := s.each(steps(s.set, own.entries), func(next step) outcome { return s.take(ctx, next, known, index) })
	if unrecorded != nil {
		return report{outcomes: outcomes, err: unrecorded}
	}
	s.settled = maps.Clone(outcomes)
	maps.DeleteFunc(s.settled, func(_ ref, result outcome) bool { return result.err != nil || result.state == resources.ObjectPending })

	// A Job that was created must be remembered, even if the set has just changed.
	lasting, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	if err := s.roster.save(lasting, &own, settle(own.entries, outcomes)); err != nil {
		return report{outcomes: outcomes, err: err}
	}
	return report{outcomes: outcomes, err: s.roster.listen(ctx, own, peers)}
}

// step is the work on one object.
type step struct {
	entry
	// wanted is nil if the object is only in the inventory.
	wanted config.Object
	// unordered lets the next step begin at once.
	unordered bool
}

// steps starts with the built-in objects, which the cluster's start waits for and
// which need no others. Namespaces and CRDs come next. Pruning is last, in reverse.
func steps(set resources.ManifestSet, entries []entry) []step {
	var stages [4][]step
	listed := map[ref]bool{}
	for _, wanted := range set.Objects {
		next, stage := step{entry: entryOf(wanted), wanted: wanted.Object}, 3
		switch {
		case wanted.Builtin:
			stage, next.unordered = 0, true
		case next.groupKind() == namespaceKind:
			stage = 1
		case next.groupKind() == crdKind:
			stage = 2
		}
		stages[stage], listed[next.ref] = append(stages[stage], next), true
	}
	all := slices.Concat(stages[:]...)
	for _, old := range slices.Backward(entries) {
		if !listed[old.ref] {
			all = append(all, step{entry: old})
		}
	}
	return all
}

// each takes the steps that are not settled.
func (s *sweeper) each(all []step, take func(step) outcome) map[ref]outcome {
	var (
		group    errgroup.Group
		mu       sync.Mutex
		outcomes = map[ref]outcome{}
	)
	record := func(object ref, result outcome) {
		mu.Lock()
		defer mu.Unlock()
		outcomes[object] = result
	}
	group.SetLimit(maxInFlight)
	for _, next := range all {
		if result, ok := s.settled[next.ref]; ok {
			record(next.ref, result)
			continue
		}
		done := make(chan struct{})
		group.Go(func() error {
			defer close(done)
			record(next.ref, take(next))
			return nil
		})
		if next.unordered {
			continue
		}
		select {
		case <-done:
		case <-time.After(overtakeAfter):
		}
	}
	_ = group.Wait() // Failures are outcomes.
	return outcomes
}

// take looks at an object, decides, and acts.
func (s *sweeper) take(ctx context.Context, next step, known situation, index claims) outcome {
	locate, decide := s.cluster.locate, decideWanted
	if next.wanted == nil {
		locate, decide = s.cluster.relocate, decideUnwanted
	}

	var result outcome
	at, err := locate(ctx, next.ref, next.Version)
	switch {
	case next.wanted == nil && errors.Is(err, errNotServed):
		// It has gone with its kind.
		_, result = decide(next.entry, known)
		err = nil
	case err == nil:
		known.claims = index.on(next.ref, at.namespace != "")
		raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
		err = retry.OnError(retry.DefaultRetry, raced, func() (err error) {
			if known.live, known.takenBy, err = s.cluster.inspect(ctx, at); err != nil {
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
