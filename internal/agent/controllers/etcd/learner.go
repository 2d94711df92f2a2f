package etcd

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/tholepin/thole/internal/host/etcdclient"
)

// A starting etcd member publishes its client URLs through raft, and serves clients once it has
// applied that entry. If the entry arrives inside its first snapshot, it does not notice, and waits
// 7 s before it publishes again. A restart publishes at once, and is harmless while the member is a
// learner.

// servesWithin is how long a learner that has published its client URLs may take to answer a
// client.
const servesWithin = 500 * time.Millisecond

var errCatchingUp = errors.New("it has not caught up with the other members")

// learnerStage is how far the local member has started, according to its own member list.
type learnerStage int

const (
	unlistedOrVoting learnerStage = iota
	unpublished
	publishedLearner
)

func (m member) stageAmong(members []*etcdserverpb.Member) learnerStage {
	switch i := slices.IndexFunc(members, m.is); {
	case i < 0:
		return unlistedOrVoting
	case len(members[i].ClientURLs) == 0:
		return unpublished
	case members[i].IsLearner:
		return publishedLearner
	default:
		return unlistedOrVoting
	}
}

// restartStalledLearner requests one restart of the local learner if it has published its client
// URLs but serves no client. It returns errCatchingUp while the learner cannot answer yet.
func (m *Membership) restartStalledLearner(ctx context.Context, self member) error {
	// If the list cannot be read, skip the restart: the join only takes longer.
	members, _ := etcdclient.MembersAtPeerURL(ctx, self.CA, self.PeerURLs[0])
	switch stage := self.stageAmong(members); {
	case stage == unpublished:
		return errCatchingUp
	case stage != publishedLearner || m.restartedLearner() == self.ID:
		return nil
	}
	brief, cancel := context.WithTimeout(ctx, servesWithin)
	defer cancel()
	_, err := etcdclient.StatusOf(brief, self.CA, etcdclient.Local)
	if unreachable := errors.Is(err, context.DeadlineExceeded); !unreachable {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.restarted = self.ID
	m.wake()
	return errCatchingUp
}

func (m *Membership) restartedLearner() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.restarted
}
