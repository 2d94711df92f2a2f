package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tholepin/thole/internal/host/etcdclient"
	"github.com/tholepin/thole/internal/resources"
)

const (
	// removeLimit is how long a refused removal is retried. etcd counts a member as healthy only
	// after it has been connected for five seconds.
	removeLimit = 8 * time.Second
	removeRetry = 250 * time.Millisecond
)

var errCostsQuorum = errors.New("etcd would lose its quorum")

// checkRemoval refuses to remove a member if too few of the rest answer.
func checkRemoval(leaving *etcdserverpb.Member, members, unreachable []*etcdserverpb.Member) error {
	if leaving.IsLearner {
		return nil
	}
	staying, missing := otherVoters(members, leaving.ID), otherVoters(unreachable, leaving.ID)
	switch answering, needed := len(staying)-len(missing), len(staying)/2+1; {
	case len(staying) == 0:
		return resources.ErrSoleMember
	case answering < needed:
		return fmt.Errorf("%w: without %s it needs %d of %d members, and has no answer from %s; bring that back, or remove it first with 'talosctl etcd remove-member %s'",
			errCostsQuorum, leaving.Name, needed, len(staying), describeAll(missing), idOf(missing[0]))
	default:
		return nil
	}
}

func otherVoters(members []*etcdserverpb.Member, id uint64) []*etcdserverpb.Member {
	return slices.DeleteFunc(slices.Clone(members), func(other *etcdserverpb.Member) bool { return other.IsLearner || other.ID == id })
}

// unreachable returns the members that do not answer, or that have no leader.
func (m member) unreachable(ctx context.Context, members []*etcdserverpb.Member) []*etcdserverpb.Member {
	unreachable := slices.Clone(members)
	var group sync.WaitGroup
	for i, other := range members {
		group.Go(func() {
			if slices.ContainsFunc(hostsOf(other), func(host string) bool {
				status, err := etcdclient.StatusOf(ctx, m.CA, host)
				return err == nil && status.Header.MemberId == other.ID && status.Leader != 0
			}) {
				unreachable[i] = nil
			}
		})
	}
	group.Wait()
	return slices.DeleteFunc(unreachable, func(other *etcdserverpb.Member) bool { return other == nil })
}

// remove removes a member, through one that stays, unless that costs the quorum.
func (m member) remove(ctx context.Context, members []*etcdserverpb.Member, leaving *etcdserverpb.Member) error {
	unreachable := m.unreachable(ctx, members)
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := checkRemoval(leaving, members, unreachable); err != nil {
		return err
	}
	var hosts []string
	for _, other := range otherVoters(members, leaving.ID) {
		hosts = append(hosts, hostsOf(other)...)
	}
	memberList, err := m.memberListFrom(ctx, hosts)
	if err != nil {
		return err
	}
	return etcdclient.With(ctx, m.CA, memberList.Host, func(ctx context.Context, client *clientv3.Client) error {
		for limit := time.Now().Add(removeLimit); ; time.Sleep(removeRetry) {
			_, err := client.MemberRemove(ctx, leaving.ID)
			if errors.Is(err, rpctypes.ErrMemberNotFound) {
				return nil
			}
			if !errors.Is(err, rpctypes.ErrUnhealthy) || time.Now().After(limit) {
				return err
			}
		}
	})
}

// RemoveMember removes a member from etcd, unless that costs the quorum.
func (m *Membership) RemoveMember(ctx context.Context, r resources.Reader, id uint64) error {
	self, _, err := m.self(r)
	if err != nil {
		return err
	}
	memberList, err := self.memberList(ctx)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(memberList.Members, func(other *etcdserverpb.Member) bool { return other.ID == id })
	if i < 0 {
		return resources.ErrNoMember
	}
	return self.remove(ctx, memberList.Members, memberList.Members[i])
}

// ForfeitLeadership moves etcd's leadership to another member. It returns the new leader's name, or
// "" if this node was not the leader.
func (m *Membership) ForfeitLeadership(ctx context.Context, r resources.Reader) (string, error) {
	self, _, err := m.self(r)
	if err != nil {
		return "", err
	}
	return self.forfeit(ctx)
}

func (m member) forfeit(ctx context.Context) (successor string, err error) {
	err = etcdclient.With(ctx, m.CA, etcdclient.Local, func(ctx context.Context, client *clientv3.Client) error {
		status, err := etcdclient.Status(ctx, client)
		if err != nil || status.Leader != status.Header.MemberId {
			return err
		}
		list, err := client.MemberList(ctx, clientv3.WithSerializable())
		if err != nil {
			return err
		}
		others := otherVoters(list.Members, status.Leader)
		if len(others) == 0 {
			return resources.ErrSoleMember
		}
		unreachable := m.unreachable(ctx, others)
		i := slices.IndexFunc(others, func(other *etcdserverpb.Member) bool { return !slices.Contains(unreachable, other) })
		if i < 0 {
			return errors.New("no other member answers")
		}
		if _, err = client.MoveLeader(ctx, others[i].ID); err == nil {
			successor = others[i].Name
		}
		return err
	})
	return successor, err
}
