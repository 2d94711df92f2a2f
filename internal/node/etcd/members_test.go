package etcd

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/tholepin/thole/internal/host/etcdclient"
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

func TestOnlyAnAnnouncedLearnerCanBeHurried(t *testing.T) {
	members := voters(3)
	own := members[2]
	self := member{ID: idOf(own), PeerURLs: own.PeerURLs}
	members[0].ClientURLs = []string{"https://192.0.2.1:2379"}

	assert.Equal(t, unlistedOrVoting, self.arrivalAmong(nil))
	assert.Equal(t, unannounced, self.arrivalAmong(members), "its flags give it a name from the start")
	own.IsLearner = true
	assert.Equal(t, unannounced, self.arrivalAmong(members), "it may be loading a large snapshot")
	own.ClientURLs = []string{"https://192.0.2.3:2379"}
	assert.Equal(t, announcedLearner, self.arrivalAmong(members))
	own.IsLearner = false
	assert.Equal(t, unlistedOrVoting, self.arrivalAmong(members))
}

func TestCheckRemoval(t *testing.T) {
	// The first member leaves, and the last ones are silent.
	for _, test := range []struct {
		members, silent int
		want            error
	}{
		{1, 0, resources.ErrSoleMember}, {2, 0, nil}, {2, 1, errCostsQuorum}, {3, 0, nil}, {3, 1, errCostsQuorum},
		{4, 1, nil}, {5, 1, nil}, {5, 2, errCostsQuorum},
	} {
		members := voters(test.members)
		assert.ErrorIs(t, checkRemoval(members[0], members, members[test.members-test.silent:]), test.want, "%+v", test)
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

func TestFormerSelves(t *testing.T) {
	roster := etcdclient.Roster{Members: voters(3), Host: "192.0.2.1"}
	second := roster.Members[1]
	for name, test := range map[string]struct {
		self     member
		alive    bool
		namesake string
		want     []*etcdserverpb.Member
		blocked  bool
	}{
		"a new node":                      {self: member{Name: "n9", PeerURLs: peerURLs(9)}},
		"the same address":                {self: member{Name: "n9", PeerURLs: peerURLs(2)}, alive: true, want: roster.Members[1:2]},
		"the name of a dead node":         {self: member{Name: "n2", PeerURLs: peerURLs(9)}, want: roster.Members[1:2]},
		"the name of a live node":         {self: member{Name: "n2", PeerURLs: peerURLs(9)}, alive: true, blocked: true},
		"the name of a node that reboots": {self: member{Name: "n2", PeerURLs: peerURLs(9)}, namesake: idOf(second), blocked: true},
	} {
		t.Run(name, func(t *testing.T) {
			former, err := test.self.formerSelves(roster, test.namesake, func(*etcdserverpb.Member) bool { return test.alive })
			assert.Equal(t, test.want, former)
			blocked, isBlocked := errors.AsType[blockedError](err)
			if require.Equal(t, test.blocked, isBlocked); isBlocked {
				assert.Equal(t, idOf(second), blocked.namesake)
				assert.Contains(t, blocked.remedy, "talosctl -n 192.0.2.1 etcd remove-member "+idOf(second))
			}
		})
	}
}

func TestFollow(t *testing.T) {
	members := voters(3)
	self := member{ID: idOf(members[2]), Name: "n3", PeerURLs: peerURLs(3)}

	record := resources.Membership{Voting: true}
	self.follow(&record, etcdclient.Roster{Members: members})
	assert.Equal(t, resources.Membership{Voting: true, Peers: []string{"192.0.2.1", "192.0.2.2"}}, record)

	// Another member at its address is not this one.
	self.follow(&record, etcdclient.Roster{Members: []*etcdserverpb.Member{members[0], {ID: 7, PeerURLs: peerURLs(3)}}})
	assert.True(t, record.Left && record.Removed && !record.Voting)

	record, members[2].Name, members[2].IsLearner = resources.Membership{}, "", true
	self.follow(&record, etcdclient.Roster{Members: members[1:]})
	assert.Equal(t, []string{"n2=https://192.0.2.2:2380", "n3=https://192.0.2.3:2380"}, record.Origin.Peers)
}
