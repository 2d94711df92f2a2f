package etcd

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/tholepin/thole/internal/host/etcdclient"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// voters are called n1, n2 and so on, at 192.0.2.1 and so on.
func voters(count int) (members []*etcdserverpb.Member) {
	for i := 1; i <= count; i++ {
		members = append(members, &etcdserverpb.Member{ID: uint64(i), Name: fmt.Sprint("n", i), PeerURLs: peerURLs(i)})
	}
	return members
}

func peerURLs(host int) []string { return []string{fmt.Sprintf("https://192.0.2.%d:2380", host)} }

func TestCheckRemoval(t *testing.T) {
	// The first member leaves, and the last ones are unreachable.
	for _, test := range []struct {
		members, unreachable int
		want                 error
	}{
		{1, 0, resources.ErrSoleMember}, {2, 0, nil}, {2, 1, errCostsQuorum}, {3, 0, nil}, {3, 1, errCostsQuorum},
		{4, 1, nil}, {5, 1, nil}, {5, 2, errCostsQuorum},
	} {
		members := voters(test.members)
		assert.ErrorIs(t, checkRemoval(members[0], members, members[test.members-test.unreachable:]), test.want, "%+v", test)
	}

	members := voters(3)
	assert.NoError(t, checkRemoval(members[2], members, members[2:]), "a dead member")
	members[1].IsLearner, members[2].IsLearner = true, true
	assert.NoError(t, checkRemoval(members[1], members, members), "a learner")
	assert.ErrorIs(t, checkRemoval(members[0], members, nil), resources.ErrSoleMember)
}

func TestHasRoom(t *testing.T) {
	members := voters(5)
	assert.True(t, hasRoom(members[:1], nil))
	assert.False(t, hasRoom(members[:3], members[:1]))
	assert.True(t, hasRoom(members, members[:1]))
	assert.False(t, hasRoom(members, members[:2]))
	members[4].IsLearner = true
	assert.False(t, hasRoom(members, nil))
}

func TestReplacedMembers(t *testing.T) {
	memberList := etcdclient.MemberList{Members: voters(3), Host: "192.0.2.1"}
	second := memberList.Members[1]
	for name, test := range map[string]struct {
		self       member
		alive      bool
		sameNameID string
		want       []*etcdserverpb.Member
		blocked    bool
	}{
		"a new node":                      {self: member{Name: "n9", PeerURLs: peerURLs(9)}},
		"the same address":                {self: member{Name: "n9", PeerURLs: peerURLs(2)}, alive: true, want: memberList.Members[1:2]},
		"the name of a dead node":         {self: member{Name: "n2", PeerURLs: peerURLs(9)}, want: memberList.Members[1:2]},
		"the name of a live node":         {self: member{Name: "n2", PeerURLs: peerURLs(9)}, alive: true, blocked: true},
		"the name of a node that reboots": {self: member{Name: "n2", PeerURLs: peerURLs(9)}, sameNameID: idOf(second), blocked: true},
	} {
		t.Run(name, func(t *testing.T) {
			replaced, err := test.self.replacedMembers(memberList, test.sameNameID, func(*etcdserverpb.Member) (bool, error) { return test.alive, nil })
			assert.Equal(t, test.want, replaced)
			blocked, isBlocked := errors.AsType[blockedError](err)
			if require.Equal(t, test.blocked, isBlocked); isBlocked {
				assert.Equal(t, idOf(second), blocked.sameNameID)
				assert.Contains(t, blocked.remedy, "talosctl -n 192.0.2.1 etcd remove-member "+idOf(second))
			}
		})
	}
}

func TestAMemberOfTheSameNameThatMayBeAliveIsNotReplaced(t *testing.T) {
	self := member{Name: "n2", PeerURLs: peerURLs(9)}
	replaced, err := self.replacedMembers(etcdclient.MemberList{Members: voters(3)}, "", func(*etcdserverpb.Member) (bool, error) { return false, errors.New("no metrics") })
	assert.Empty(t, replaced)
	blocked, _ := errors.AsType[blockedError](err)
	assert.Contains(t, blocked.reason, "may be alive (no metrics)")
	assert.Empty(t, blocked.sameNameID, "it has not been seen alive, and is asked about again")
}

func TestEventFrom(t *testing.T) {
	members, origin := voters(3), &render.EtcdOrigin{}
	self := member{ID: idOf(members[2]), Name: "n3", PeerURLs: peerURLs(3)}
	assert.Equal(t, listed{of: origin, peers: []string{"192.0.2.1", "192.0.2.2"}}, self.eventFrom(etcdclient.MemberList{Members: members}, origin))

	// Another member at its address is not this one.
	assert.IsType(t, unlisted{}, self.eventFrom(etcdclient.MemberList{Members: []*etcdserverpb.Member{members[0], {ID: 7, PeerURLs: peerURLs(3)}}}, origin))

	members[2].Name, members[2].IsLearner = "", true
	assert.Equal(t, []string{"n2=https://192.0.2.2:2380", "n3=https://192.0.2.3:2380"},
		self.eventFrom(etcdclient.MemberList{Members: members[1:]}, origin).(listed).firstStart.Peers)
}

func TestCountQuorum(t *testing.T) {
	members := voters(4)
	assert.Nil(t, countQuorum(members[:1], []bool{true}, "h"))
	assert.Nil(t, countQuorum(members[:3], []bool{true, true, false}, "h"))
	assert.Equal(t, &lostQuorum{voters: 4, answering: 2, unreachable: "n3 (192.0.2.3) and n4 (192.0.2.4)", host: "h"},
		countQuorum(members, []bool{true, true, false, false}, "h"))
	members[3].IsLearner = true
	assert.Equal(t, &lostQuorum{voters: 3, answering: 1, unreachable: "n2 (192.0.2.2) and n3 (192.0.2.3)", host: "h"},
		countQuorum(members, []bool{true, false, false, true}, "h"), "a learner has no vote")
}
