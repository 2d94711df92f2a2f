package change

import (
	"context"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func TestWhoNeedsTheTurn(t *testing.T) {
	for name, test := range map[string]struct {
		typ        machine.Type
		membership *resources.Membership
		needs      bool
	}{
		"a worker":            {typ: machine.TypeWorker},
		"the only member":     {typ: machine.TypeControlPlane, membership: &resources.Membership{ID: "a"}},
		"a member with peers": {typ: machine.TypeControlPlane, membership: &resources.Membership{ID: "a", Peers: []string{"192.0.2.2"}}, needs: true},
		"an agent that has not read its membership yet": {typ: machine.TypeControlPlane, needs: true},
	} {
		t.Run(name, func(t *testing.T) {
			env := reconciletest.New(t)
			env.SetNode(testconfig.Node(t, test.typ))
			if test.membership != nil {
				resources.EtcdMembership.Put(env, *test.membership)
			}
			// With this context no call reaches etcd, and any wait ends with an error.
			ended, cancel := context.WithCancel(t.Context())
			cancel()

			var turn turn
			err := turn.take(ended, env, func(string) {})
			assert.Equal(t, test.needs, err != nil, "a change waits for the turn")

			turn.keep(ended, env)
			assert.Equal(t, test.needs, turn.stop != nil, "a trial renews the turn")
			turn.stopRenewing()
		})
	}
}
