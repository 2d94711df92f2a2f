package staticpods

import (
	"errors"
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func noGuard(*reconcile.Pass, netip.AddrPort) error { return nil }

func TestTheKubeletGetsNoURLWhileThePortIsUnguarded(t *testing.T) {
	env := reconciletest.New(t)
	for _, name := range render.Components {
		resources.PodDecided(name).Put(env, resources.Milestone{})
	}
	var works atomic.Bool
	env.Start(Server(Endpoint{Address: netip.MustParseAddrPort("127.0.0.1:0")}, &fakeRuntime{}, func(*reconcile.Pass, netip.AddrPort) error {
		if works.Load() {
			return nil
		}
		return errors.New("no nftables")
	}))
	env.Eventually(func(t *assert.CollectT) { assert.Equal(t, "no nftables", env.Wait("static-pod-server").Reason) })
	assert.Nil(t, resources.StaticPodServerStatus.Get(env))

	works.Store(true)
	env.SetNode(testconfig.Node(t, machine.TypeWorker))
	env.Eventually(func(t *assert.CollectT) { assert.NotNil(t, resources.StaticPodServerStatus.Get(env)) })
}

func TestIsPrivileged(t *testing.T) {
	for setting, want := range map[string]bool{"1024\n": true, "1002\n": true, "1001\n": false, "0\n": false, "": false} {
		assert.Equal(t, want, isPrivileged(1001, setting), setting)
	}
}
