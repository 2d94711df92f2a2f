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

// blockedError is a join that only a person, or a node's return, can free.
type blockedError struct {
	reason, remedy string
	// namesake is the ID of the member that has this node's name, if that is the reason.
	namesake string
}

func (e blockedError) Error() string { return e.reason + "; " + e.remedy }

func removeCommand(roster etcdclient.Roster, other *etcdserverpb.Member) string {
	return fmt.Sprintf("'talosctl -n %s etcd remove-member %s'", roster.Host, idOf(other))
}

// join adds this node as a learner. It can be repeated after a crash at any point.
// A member whose ID is namesake is never taken for this node's former self.
func (m member) join(ctx context.Context, namesake string) (joined, error) {
	roster, err := etcdclient.Agreed(ctx, m.CA, m.Peers)
	if errors.Is(err, etcdclient.ErrNoQuorum) {
		err = blockedError{reason: err.Error(), remedy: "bring its other members back, or recover with 'talosctl bootstrap --recover-from'"}
	}
	if err != nil {
		return joined{}, err
	}
	if !slices.ContainsFunc(roster.Members, m.isUnstartedSelf) {
		former, err := m.formerSelves(roster, namesake, func(other *etcdserverpb.Member) (bool, error) { return m.isAlive(ctx, roster, other) })
		// A probe that was cut short says nothing about a host.
		if err := cmp.Or(ctx.Err(), err); err != nil {
			return joined{}, err
		}
		if roster.Members, err = m.add(ctx, roster, former); err != nil {
			return joined{}, err
		}
	}
	m.ID = idOf(roster.Members[slices.IndexFunc(roster.Members, m.isUnstartedSelf)])
	return joined{
		origin: m.originAmong(roster.Members), id: m.ID, cluster: talosetcd.FormatMemberID(roster.Cluster), peers: m.otherHosts(roster.Members),
	}, nil
}

// isUnstartedSelf relies on a member having no name until it first starts.
func (m member) isUnstartedSelf(other *etcdserverpb.Member) bool {
	return other.Name == "" && m.sharesURL(other)
}

// formerSelves returns the members that this node replaces: one at its address,
// and one of its name that has shown no sign of life.
func (m member) formerSelves(roster etcdclient.Roster, namesake string, isAlive func(*etcdserverpb.Member) (bool, error)) ([]*etcdserverpb.Member, error) {
	var former []*etcdserverpb.Member
	for _, other := range roster.Members {
		if m.sharesURL(other) {
			former = append(former, other)
			continue
		}
		if other.Name != m.Name {
			continue
		}
		blocked := blockedError{
			reason: "the member " + describe(other) + " has this node's name", namesake: idOf(other),
			remedy: "reset this node and give it another host name or, if that member is gone for good, run " + removeCommand(roster, other),
		}
		if idOf(other) == namesake {
			return nil, blocked
		}
		switch alive, err := isAlive(other); {
		case err != nil:
			blocked.reason, blocked.namesake = fmt.Sprintf("%s, and may be alive (%v)", blocked.reason, err), ""
			return nil, blocked
		case alive:
			return nil, blocked
		}
		former = append(former, other)
	}
	return former, nil
}

// isAlive reports whether another member's host answers this node, or the cluster
// hears that member: a firewall may hide it from this node alone.
func (m member) isAlive(ctx context.Context, roster etcdclient.Roster, other *etcdserverpb.Member) (bool, error) {
	if etcdclient.Alive(ctx, hostsOf(other)) {
		return true, nil
	}
	// A read through the quorum needs a live leader, so the one that is named after it is no dead one.
	if _, err := etcdclient.Agreed(ctx, m.CA, []string{roster.Host}); err != nil {
		return false, err
	}
	status, err := etcdclient.StatusOf(ctx, m.CA, roster.Host)
	if err != nil || status.Leader == other.ID {
		return err == nil, err
	}
	err = errors.New("etcd has no leader")
	for _, leader := range roster.Members {
		if leader.ID != status.Leader {
			continue
		}
		for _, host := range hostsOf(leader) {
			var heard bool
			if heard, err = etcdclient.LeaderHears(ctx, m.CA, host, other.ID); err == nil {
				return heard, nil
			}
		}
	}
	return false, err
}

// add returns the members, now with this node.
func (m member) add(ctx context.Context, roster etcdclient.Roster, former []*etcdserverpb.Member) (members []*etcdserverpb.Member, err error) {
	rest := slices.DeleteFunc(slices.Clone(roster.Members), func(other *etcdserverpb.Member) bool { return slices.Contains(former, other) })
	silent := m.silent(ctx, rest)
	err = etcdclient.With(ctx, m.CA, roster.Host, func(ctx context.Context, client *clientv3.Client) error {
		for _, other := range former {
			if _, err := client.MemberRemove(ctx, other.ID); err != nil {
				return fmt.Errorf("remove the former member %s: %w", describe(other), err)
			}
		}
		if !hasRoom(rest, silent) {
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
	if len(silent) > 0 {
		return nil, blockedError{
			reason: "etcd takes no new member while " + describe(silent[0]) + " does not answer",
			remedy: "if that node is gone for good, run " + removeCommand(roster, silent[0]),
		}
	}
	return nil, reconcile.Waiting("etcd to be ready for another member")
}

// hasRoom reports whether a cluster can take a member. etcd has the same rule about
// the quorum, but for some seconds after a power cut it counts the dead as present.
func hasRoom(members, silent []*etcdserverpb.Member) bool {
	// A learner may not have told its name yet, and that could be this node's.
	if slices.ContainsFunc(members, (*etcdserverpb.Member).GetIsLearner) {
		return false
	}
	return len(silent) == 0 || len(members)-len(silent) > (len(members)+1)/2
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

// settle gets the running member its vote, and makes the cluster follow a
// change of its address. It returns the member's word on who it is.
func (m member) settle(ctx context.Context) (*etcdserverpb.ResponseHeader, error) {
	var status *etcdserverpb.StatusResponse
	err := etcdclient.With(ctx, m.CA, etcdclient.Local, func(ctx context.Context, client *clientv3.Client) (err error) {
		// A learner answers nothing else.
		if status, err = etcdclient.Status(ctx, client); err != nil || status.IsLearner {
			return err
		}
		return m.updateAddress(ctx, client, status.Header.MemberId)
	})
	if err != nil || !status.IsLearner {
		return status.GetHeader(), err
	}
	roster, err := m.rosterFrom(ctx, m.Peers)
	if err != nil {
		return nil, err
	}
	return status.Header, etcdclient.With(ctx, m.CA, roster.Host, func(ctx context.Context, client *clientv3.Client) error {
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
