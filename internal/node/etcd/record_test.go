package etcd

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/host/etcddata"
	"github.com/tholepin/thole/internal/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/store"
	"github.com/tholepin/thole/internal/testconfig"
)

// withData returns a membership whose etcd has written data, with a stored record.
func withData(t *testing.T, record resources.Membership) *Membership {
	disk, err := store.Open(filepath.Join(t.TempDir(), "state"))
	require.NoError(t, err)
	require.NoError(t, membershipEntry.Save(disk, record))
	m := NewMembership(disk)
	m.data = etcddata.Dir{Path: t.TempDir()}
	require.NoError(t, os.Mkdir(m.data.Path+"/member", 0o700))
	return m
}

func TestLostDataLeadsToAJoin(t *testing.T) {
	m := withData(t, resources.Membership{Origin: &render.EtcdOrigin{Token: "founder"}, Voting: true, HasData: true, Peers: []string{"192.0.2.2"}})
	require.NoError(t, os.Remove(m.data.Path+"/member"))
	record, err := m.current()
	require.NoError(t, err)
	assert.Equal(t, resources.Membership{Peers: []string{"192.0.2.2"}}, record)
}

func TestForget(t *testing.T) {
	m := withData(t, resources.Membership{Origin: &render.EtcdOrigin{}})
	for range 2 {
		require.NoError(t, m.Forget())
		assert.DirExists(t, m.data.Discarded())
		assert.NoFileExists(t, m.store.Path(string(membershipEntry)+".json"))
	}

	foreign := withData(t, resources.Membership{})
	require.NoError(t, foreign.Forget())
	assert.True(t, foreign.data.HasData())
	assert.ErrorIs(t, foreign.begin(resources.Membership{Origin: &render.EtcdOrigin{}}), errForeignData)
}

func TestANodeThatLeftStaysOutUntilItsNextBoot(t *testing.T) {
	m := withData(t, resources.Membership{Origin: &render.EtcdOrigin{}, HasData: true, Left: true})
	env := reconciletest.New(t)
	env.SetNode(testconfig.Node(t, machine.TypeControlPlane))
	resources.Boot.Put(env, resources.BootID{ID: "first"})
	serviceSpec.Put(env, resources.ServiceSpec{Want: resources.Stopped})
	serviceStatus.Put(env, resources.ServiceStatus{State: resources.Stopping})
	env.Start(m.Controller())
	expectWait := func(reason string) {
		env.Eventually(func(t *assert.CollectT) { assert.Contains(t, env.Wait("etcd-membership").Reason, reason) })
	}

	expectWait("etcd to stop")
	assert.True(t, m.data.HasData())

	serviceStatus.Put(env, resources.ServiceStatus{State: resources.Finished})
	expectWait("has left etcd")
	assert.DirExists(t, m.data.Discarded())
	assert.NoError(t, m.Leave(t.Context(), env))
	assert.ErrorContains(t, m.Bootstrap(t.Context(), env), "has left etcd")

	resources.Boot.Put(env, resources.BootID{ID: "second"})
	expectWait("the etcd program")
}
