package manifests

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/resources"
)

const longestRetry = 30 * time.Second

// report is the result of a sync.
type report struct {
	outcomes map[ref]outcome
	// err is a failure to read or write the inventories.
	err error
	// refreshes is how many calls of Refresh came before the objects were read.
	refreshes uint64
}

// syncer brings the cluster in line with one set of manifests.
type syncer struct {
	cluster     *cluster
	inventories *inventoryStore
	election    *election
	set         resources.ManifestSet
	timing      Timing
	// yield says whether this node should stay out of the election for now.
	yield func(bool)
	// refreshes returns how often Refresh has been called, and refreshed is its value at the last sync.
	refreshes func() uint64
	refreshed uint64

	// done has the outcomes that need no retry, so that one failing object does not have
	// all the others read again. They hold until recheckAt, or until peers changes.
	done      map[ref]outcome
	recheckAt time.Time
	peers     []inventory

	// waitingSince is when a write of this node began to wait for the leader, or zero.
	waitingSince time.Time
	wantsLease   bool
}

// run syncs whenever it is asked to, the leadership changes or something is due, until the
// context ends. A change of leadership also interrupts a sync.
func (s *syncer) run(ctx context.Context, changed <-chan struct{}, publish func(report)) {
	// A node that is about to be elected need not start with dry runs. Discovery is done
	// meanwhile, so that the election adds little to a cluster's start. The sync repeats it if it fails.
	_, _ = s.cluster.mapper.RESTMappingWithContext(ctx, namespaceKind)
	if ctx, leader := s.election.current(ctx); leader == (leadership{}) {
		sleep(ctx, s.leaderPatience(), nil)
	}
	backoff := reconcile.Backoff{Longest: longestRetry}
	for ctx.Err() == nil {
		ctx, leader := s.election.current(ctx)
		refreshes := s.refreshes()
		if refreshes != s.refreshed {
			s.done = nil
		}
		result := s.sync(ctx, leader)
		if ctx.Err() != nil {
			continue
		}
		s.refreshed, result.refreshes = refreshes, refreshes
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
		if !s.waitingSince.IsZero() {
			delay = min(delay, s.leaderPatience())
		}
		sleep(ctx, delay, changed)
	}
}

// leaderPatience is how long a write is left to the leader before this node asks for the Lease.
func (s *syncer) leaderPatience() time.Duration { return s.timing.LeaseRetry / 2 }

func sleep(ctx context.Context, delay time.Duration, wake <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(delay):
	}
}

func (s *syncer) sync(ctx context.Context, leader leadership) report {
	// Each sync discovers the kinds anew, as CRDs come and go.
	defer s.cluster.mapper.ResetWithContext(ctx)

	began := time.Now()
	own, peers, err := s.inventories.list(ctx)
	if err != nil {
		return report{err: err}
	}
	yield := shouldYield(s.wantsLease, peers)
	s.yield(yield)
	leader.leading = leader.leading && !yield

	// The inventory is written first, so that a crash leaves no object unlisted.
	saveErr := s.inventories.save(ctx, &own, entriesFor(own.entries, s.set), s.wantsLease)
	samePeers := slices.EqualFunc(peers, s.peers, func(a, b inventory) bool {
		return a.node == b.node && a.expired() == b.expired() && slices.Equal(a.entries, b.entries)
	})
	if !samePeers || !began.Before(s.recheckAt) {
		s.done, s.recheckAt, s.peers = nil, began.Add(s.timing.Recheck), peers
	}

	known, index := observed{noPruneReason: s.set.NoPruneReason, unsaved: saveErr != nil}, indexEntries(own, peers)
	outcomes := s.runSteps(orderedSteps(s.set, own.entries), func(next step) outcome { return s.syncObject(ctx, next, known, index, leader) })
	if ctx.Err() == nil {
		s.updateWantsLease(outcomes, began)
	}
	if saveErr != nil {
		return report{outcomes: outcomes, err: saveErr}
	}
	s.done = maps.Clone(outcomes)
	maps.DeleteFunc(s.done, func(_ ref, result outcome) bool {
		return result.err != nil || result.needsLease || result.state == resources.ObjectPending
	})

	// A Job that was created must be recorded, even if this sync has been interrupted.
	saveCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	if err := s.inventories.save(saveCtx, &own, entriesAfter(own.entries, outcomes), s.wantsLease); err != nil {
		return report{outcomes: outcomes, err: err}
	}
	return report{outcomes: outcomes, err: s.inventories.expirePeers(ctx, own, peers)}
}

// updateWantsLease asks for the Lease once writes have waited for the leader long enough.
func (s *syncer) updateWantsLease(outcomes map[ref]outcome, began time.Time) {
	waiting := slices.ContainsFunc(slices.Collect(maps.Values(outcomes)), func(result outcome) bool { return result.needsLease })
	if !waiting {
		s.waitingSince = time.Time{}
	} else if s.waitingSince.IsZero() {
		s.waitingSince = began
	}
	s.wantsLease = waiting && time.Since(s.waitingSince) >= s.leaderPatience()
}
