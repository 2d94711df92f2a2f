package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	talosetcd "github.com/siderolabs/talos/pkg/machinery/resources/etcd"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/etcdclient"
	"github.com/tholepin/thole/internal/render"
)

// blockedError means that a join cannot proceed until an operator acts or a node comes back.
type blockedError struct {
	reason, remedy string
	// sameNameID is the ID of the member that has this node's name, if that is the reason.
	sameNameID string
}

func (e blockedError) Error() string { return e.reason + "; " + e.remedy }

func removeCommand(memberList etcdclient.MemberList, other *etcdserverpb.Member) string {
	return fmt.Sprintf("'talosctl -n %s etcd remove-member %s'", memberList.Host, idOf(other))
}

// join adds this node to the cluster as a learner. It can be repeated after a crash at any point.
// sameNameID is a member with this node's name that was seen alive earlier; it is never replaced.
func (m member) join(ctx context.Context, sameNameID string) (joined, error) {
	memberList, err := etcdclient.QuorumMembers(ctx, m.CA, m.Peers)
	if errors.Is(err, etcdclient.ErrNoQuorum) {
		err = blockedError{reason: err.Error(), remedy: "bring its other members back, or recover with 'talosctl bootstrap --recover-from'"}
	}
	if err != nil {
		return joined{}, err
	}
	if !slices.ContainsFunc(memberList.Members, m.isUnstartedSelf) {
		replaced, err := m.replacedMembers(memberList, sameNameID, func(other *etcdserverpb.Member) (bool, error) { return m.isAlive(ctx, memberList, other) })
		// A cancelled probe looks like a dead host, so check the context before removing any
		// member.
		if err := cmp.Or(ctx.Err(), err); err != nil {
			return joined{}, err
		}
		if memberList.Members, err = m.add(ctx, memberList, replaced); err != nil {
			return joined{}, err
		}
	}
	m.ID = idOf(memberList.Members[slices.IndexFunc(memberList.Members, m.isUnstartedSelf)])
	return joined{
		origin: m.originAmong(memberList.Members), id: m.ID, cluster: talosetcd.FormatMemberID(memberList.Cluster), peers: m.otherHosts(memberList.Members),
	}, nil
}

// isUnstartedSelf reports whether other is the entry that an earlier attempt added for this node. A
// member has no name until it first starts.
func (m member) isUnstartedSelf(other *etcdserverpb.Member) bool {
	return other.Name == "" && m.sharesURL(other)
}

// replacedMembers returns the stale members that this node replaces: one with its peer URL, and one
// with its name that is not alive.
func (m member) replacedMembers(memberList etcdclient.MemberList, sameNameID string, isAlive func(*etcdserverpb.Member) (bool, error)) ([]*etcdserverpb.Member, error) {
	var replaced []*etcdserverpb.Member
	for _, other := range memberList.Members {
		if m.sharesURL(other) {
			replaced = append(replaced, other)
			continue
		}
		if other.Name != m.Name {
			continue
		}
		blocked := blockedError{
			reason: "the member " + describe(other) + " has this node's name", sameNameID: idOf(other),
			remedy: "reset this node and give it another host name or, if that member is gone for good, run " + removeCommand(memberList, other),
		}
		if idOf(other) == sameNameID {
			return nil, blocked
		}
		switch alive, err := isAlive(other); {
		case err != nil:
			blocked.reason, blocked.sameNameID = fmt.Sprintf("%s, and may be alive (%v)", blocked.reason, err), ""
			return nil, blocked
		case alive:
			return nil, blocked
		}
		replaced = append(replaced, other)
	}
	return replaced, nil
}

// isAlive reports whether another member's host answers this node, or the leader is in contact with
// that member. The second check covers a firewall that hides it from this node alone.
func (m member) isAlive(ctx context.Context, memberList etcdclient.MemberList, other *etcdserverpb.Member) (bool, error) {
	if etcdclient.Alive(ctx, hostsOf(other)) {
		return true, nil
	}
	// A quorum read needs a live leader, so the leader that the status names right after it is
	// alive.
	if _, err := etcdclient.QuorumMembers(ctx, m.CA, []string{memberList.Host}); err != nil {
		return false, err
	}
	status, err := etcdclient.StatusOf(ctx, m.CA, memberList.Host)
	if err != nil || status.Leader == other.ID {
		return err == nil, err
	}
	err = errors.New("etcd has no leader")
	for _, leader := range memberList.Members {
		if leader.ID != status.Leader {
			continue
		}
		for _, host := range hostsOf(leader) {
			var connected bool
			if connected, err = etcdclient.LeaderReceivesFrom(ctx, m.CA, host, other.ID); err == nil {
				return connected, nil
			}
		}
	}
	return false, err
}

// add removes the replaced members, adds this node as a learner, and returns the new member list.
func (m member) add(ctx context.Context, memberList etcdclient.MemberList, replaced []*etcdserverpb.Member) (members []*etcdserverpb.Member, err error) {
	rest := slices.DeleteFunc(slices.Clone(memberList.Members), func(other *etcdserverpb.Member) bool { return slices.Contains(replaced, other) })
	unreachable := m.unreachable(ctx, rest)
	err = etcdclient.With(ctx, m.CA, memberList.Host, func(ctx context.Context, client *clientv3.Client) error {
		for _, other := range replaced {
			if _, err := client.MemberRemove(ctx, other.ID); err != nil {
				return fmt.Errorf("remove the former member %s: %w", describe(other), err)
			}
		}
		if !hasRoom(rest, unreachable) {
			return rpctypes.ErrUnhealthy
		}
		added, err := client.MemberAddAsLearner(ctx, m.PeerURLs)
		if err == nil {
			members = added.Members
		}
		return err
	})
	if !errors.Is(err, rpctypes.ErrUnhealthy) && !errors.Is(err, rpctypes.ErrTooManyLearners) {
		return members, err
	}
	if len(unreachable) > 0 {
		return nil, blockedError{
			reason: "etcd takes no new member while " + describe(unreachable[0]) + " does not answer",
			remedy: "if that node is gone for good, run " + removeCommand(memberList, unreachable[0]),
		}
	}
	return nil, reconcile.Waiting("etcd to be ready for another member")
}

// hasRoom reports whether the cluster can add a member and keep its quorum. etcd applies the same
// rule, but for some seconds after a member loses power it still counts that member as present.
func hasRoom(members, unreachable []*etcdserverpb.Member) bool {
	// Wait for any learner: it may not have published its name yet, and the name could be this
	// node's.
	if slices.ContainsFunc(members, (*etcdserverpb.Member).GetIsLearner) {
		return false
	}
	return len(unreachable) == 0 || len(members)-len(unreachable) > (len(members)+1)/2
}

func (m member) originAmong(members []*etcdserverpb.Member) *render.EtcdOrigin {
	origin := &render.EtcdOrigin{}
	for _, other := range members {
		name := cmp.Or(other.Name, idOf(other))
		if m.is(other) {
			name = m.Name
		}
		for _, url := range other.PeerURLs {
			origin.Peers = append(origin.Peers, name+"="+url)
		}
	}
	slices.Sort(origin.Peers)
	return origin
}

// promote promotes the local member if it is a learner, and otherwise updates its peer URLs if they
// have changed. It returns a response header, which has the member's ID and its cluster's.
func (m member) promote(ctx context.Context) (*etcdserverpb.ResponseHeader, error) {
	var status *etcdserverpb.StatusResponse
	err := etcdclient.With(ctx, m.CA, etcdclient.Local, func(ctx context.Context, client *clientv3.Client) (err error) {
		// Status is the only request that a learner answers.
		if status, err = etcdclient.Status(ctx, client); err != nil || status.IsLearner {
			return err
		}
		return m.updateAddress(ctx, client, status.Header.MemberId)
	})
	if err != nil || !status.IsLearner {
		return status.GetHeader(), err
	}
	memberList, err := m.memberListFrom(ctx, m.Peers)
	if err != nil {
		return nil, err
	}
	return status.Header, etcdclient.With(ctx, m.CA, memberList.Host, func(ctx context.Context, client *clientv3.Client) error {
		if _, err := client.MemberPromote(ctx, status.Header.MemberId); !errors.Is(err, rpctypes.ErrMemberNotLearner) {
			return err
		}
		return nil
	})
}

func (m member) updateAddress(ctx context.Context, client *clientv3.Client, id uint64) error {
	list, err := client.MemberList(ctx, clientv3.WithSerializable())
	if err != nil {
		return err
	}
	if slices.ContainsFunc(list.Members, func(other *etcdserverpb.Member) bool {
		return other.ID == id && !slices.Equal(slices.Sorted(slices.Values(other.PeerURLs)), slices.Sorted(slices.Values(m.PeerURLs)))
	}) {
		_, err = client.MemberUpdate(ctx, id, m.PeerURLs)
	}
	return err
}
