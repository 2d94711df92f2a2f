package etcd

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/host/etcdpeer"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

// Each case lists the nodes that are bootstrapped, with the hosts that each knows of.
func TestOneOfSeveralBootstrapsWins(t *testing.T) {
	env := reconciletest.New(t)
	env.SetNode(testconfig.Node(t, machine.TypeControlPlane))
	for name, knows := range map[string]map[string][]string{
		"all know each other":             {"a": {"b", "c"}, "b": {"a", "c"}, "c": {"a", "b"}},
		"only one knows the other":        {"a": nil, "b": {"a"}},
		"both know only a third":          {"b": {"a"}, "c": {"a"}},
		"one reaches itself by a name":    {"a": {"alias of a"}},
		"a host that they know of is off": {"a": {"off"}, "b": {"a", "off"}},
	} {
		t.Run(name, func(t *testing.T) {
			nodes := map[string]*Membership{"a": emptyNode(t), "b": emptyNode(t), "c": emptyNode(t)}
			nodes["alias of a"] = nodes["a"]
			// The clock is virtual, so all candidacies overlap exactly.
			synctest.Test(t, func(t *testing.T) {
				var (
					group   sync.WaitGroup
					winners atomic.Int32
				)
				for host, peers := range knows {
					m := nodes[host]
					ask := func(_ context.Context, other string) (state peerState) {
						time.Sleep(time.Millisecond)
						if nodes[other] != nil {
							var err error
							state.Answer, err = nodes[other].Announced(env, etcdpeer.Announcement{Agent: m.election.id, Hosts: []string{host}})
							assert.NoError(t, err)
						}
						time.Sleep(time.Millisecond)
						return state
					}
					group.Go(func() {
						err := m.election.run(t.Context(), peers, ask, refuseMembers, func() error { return m.apply(bootstrapped{founderRecord.Origin}) })
						if err == nil {
							winners.Add(1)
						} else {
							assert.ErrorIs(t, err, resources.ErrBootstrapped)
						}
					})
				}
				group.Wait()
				assert.EqualValues(t, 1, winners.Load())
			})
		})
	}
}

func TestWhichPeersPreventBootstrapOrRecovery(t *testing.T) {
	for name, test := range map[string]struct {
		peer               peerState
		bootstrap, recover bool
	}{
		"no member":             {peerState{}, true, true},
		"a member that is down": {peerState{Answer: etcdpeer.Answer{Member: true}}, false, true},
		"a founder":             {peerState{Answer: etcdpeer.Answer{Founder: true}}, false, false},
		"an older agent's etcd": {peerState{serving: true}, false, false},
	} {
		ask := func(context.Context, string) peerState { return test.peer }
		assert.Equal(t, test.bootstrap, !errors.Is(queryPeers(t.Context(), []string{"b"}, ask, refuseMembers), resources.ErrBootstrapped), name)
		assert.Equal(t, test.recover, !errors.Is(queryPeers(t.Context(), []string{"b"}, ask, refuseFounders), resources.ErrBootstrapped), name)
	}

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, queryPeers(ended, []string{"b"}, func(context.Context, string) peerState { return peerState{} }, refuseMembers), context.Canceled)
}
