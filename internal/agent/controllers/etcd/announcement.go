package etcd

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/tholepin/thole/internal/host/etcdclient"
)

// A starting member announces its client URLs through raft, and serves clients once
// it has applied that entry. If the entry reaches it inside its first snapshot, it
// does not notice, and waits 7 s to announce itself again. A restart does so at
// once, and costs nothing while the member has no vote.

// servesWithin is how long an announced learner may take to answer a client.
const servesWithin = 500 * time.Millisecond

var errCatchingUp = errors.New("it has not caught up with the other members")

// arrival is how far a member has come, by its own list of members.
type arrival int

const (
	unlistedOrVoting arrival = iota
	unannounced
	announcedLearner
)

func (m member) arrivalAmong(members []*etcdserverpb.Member) arrival {
	switch i := slices.IndexFunc(members, m.is); {
	case i < 0:
		return unlistedOrVoting
	case len(members[i].ClientURLs) == 0:
		return unannounced
	case members[i].IsLearner:
		return announcedLearner
	default:
		return unlistedOrVoting
	}
}

// hurryLearner has the local learner restarted, once, if it has missed its own
// announcement. It returns errCatchingUp while there is no use in asking it.
func (m *Membership) hurryLearner(ctx context.Context, self member) error {
	// Without the list the join only takes longer.
	members, _ := etcdclient.MembersAtPeerURL(ctx, self.CA, self.PeerURLs[0])
	switch arrived := self.arrivalAmong(members); {
	case arrived == unannounced:
		return errCatchingUp
	case arrived != announcedLearner || m.restartedLearner() == self.ID:
		return nil
	}
	brief, cancel := context.WithTimeout(ctx, servesWithin)
	defer cancel()
	_, err := etcdclient.StatusOf(brief, self.CA, etcdclient.Local)
	if silent := errors.Is(err, context.DeadlineExceeded); !silent {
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
