package etcd

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/tholepin/thole/internal/host/etcdclient"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/resources"
)

// lostQuorum describes a cluster of which too few voters answer.
type lostQuorum struct {
	voters, answering int
	// unreachable names the voters that do not answer.
	unreachable string
	// host is where the local member runs.
	host string
}

// checkQuorum returns nil if enough voters answer, or if the local member is down and so cannot
// list them. It uses the peer URLs, because a member that was started without a quorum serves no
// clients.
func (m member) checkQuorum(ctx context.Context) *lostQuorum {
	hosts := m.hosts()
	if len(hosts) == 0 {
		return nil
	}
	members, err := etcdclient.MembersAtPeerURL(ctx, m.CA, m.PeerURLs[0])
	if err != nil {
		return nil
	}
	answers := make([]bool, len(members))
	var group sync.WaitGroup
	for i, other := range members {
		group.Go(func() {
			answers[i] = m.is(other) || slices.ContainsFunc(other.PeerURLs, func(url string) bool {
				// A member of another cluster may have taken the address, but would not list this
				// ID.
				theirs, _ := etcdclient.MembersAtPeerURL(ctx, m.CA, url)
				return slices.ContainsFunc(theirs, func(listed *etcdserverpb.Member) bool { return listed.ID == other.ID })
			})
		})
	}
	group.Wait()
	return countQuorum(members, answers, hosts[0])
}

func countQuorum(members []*etcdserverpb.Member, answers []bool, host string) *lostQuorum {
	lost := lostQuorum{host: host}
	var unreachable []*etcdserverpb.Member
	for i, other := range members {
		if other.IsLearner {
			continue
		}
		if lost.voters++; answers[i] {
			lost.answering++
		} else {
			unreachable = append(unreachable, other)
		}
	}
	if len(unreachable) == 0 || lost.answering >= lost.needed() {
		return nil
	}
	lost.unreachable = describeAll(unreachable)
	return &lost
}

func (l lostQuorum) needed() int { return l.voters/2 + 1 }

func (l lostQuorum) publish(w resources.Writer) {
	diagnose(w, "etcd-quorum",
		fmt.Sprintf("etcd has no quorum: it needs %d of its %d voting members, and this node has no answer from %s", l.needed(), l.voters, l.unreachable),
		"start those nodes, or repair their etcd or the network to them; the cluster then goes on with nothing lost",
		fmt.Sprintf("only if they are gone for good, stop etcd on all other control planes and recover from this member's data: "+
			"'talosctl -n %[1]s read %[2]s/member/snap/db >db.snapshot', then 'talosctl -n %[1]s bootstrap --recover-from db.snapshot --recover-skip-hash-check'",
			l.host, paths.EtcdData))
}
