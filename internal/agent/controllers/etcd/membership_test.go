package etcd

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/host/etcddata"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

var founderRecord = record{
	Phase: resources.EtcdVoter, Origin: &render.EtcdOrigin{Token: "founder", Peers: []string{"a=https://192.0.2.1:2380"}},
	ID: "00000000000000a1", Cluster: "00000000000000c1", HasData: true, Peers: []string{"192.0.2.2"},
}

// emptyNode returns a membership with no record and no data, whose etcd does not run.
func emptyNode(t *testing.T) *Membership {
	state, err := store.Open(filepath.Join(t.TempDir(), "state"))
	require.NoError(t, err)
	m := NewMembership(state, 0)
	m.data = etcddata.Dir{Path: t.TempDir(), Owner: os.Getuid()}
	m.runningFlags = func() ([]string, error) { return nil, nil }
	return m
}

// withData returns a membership whose etcd has written data, with a stored record.
func withData(t *testing.T, stored record) *Membership {
	m := emptyNode(t)
	require.NoError(t, m.save(stored))
	require.NoError(t, os.Mkdir(m.data.Path+"/member", 0o700))
	return m
}

func expectRecord(t require.TestingT, m *Membership, want record) {
	found, err := m.current()
	require.NoError(t, err)
	assert.Equal(t, want, found)
}

func TestLostDataLeadsToAJoin(t *testing.T) {
	for _, phase := range []resources.EtcdPhase{resources.EtcdFounding, resources.EtcdVoter, resources.EtcdLeaving} {
		stored := founderRecord
		stored.Phase = phase
		m := withData(t, stored)
		require.NoError(t, m.MayStart())
		require.NoError(t, os.Remove(m.data.Path+"/member"))
		assert.ErrorContains(t, m.MayStart(), "not a member", phase)
		expectRecord(t, m, record{Phase: resources.EtcdNone, Peers: []string{"192.0.2.2"}})
	}
}

func TestAFailureToLookAtTheDataChangesNothing(t *testing.T) {
	m := withData(t, founderRecord)
	readable := m.data.Path
	m.data.Path = filepath.Join(t.TempDir(), "loop")
	require.NoError(t, os.Symlink(m.data.Path, m.data.Path))
	_, err := m.current()
	assert.ErrorIs(t, err, syscall.ELOOP)
	assert.ErrorIs(t, m.Forget(), syscall.ELOOP)

	m.data.Path = readable
	expectRecord(t, m, founderRecord)
}

var damages = map[string]func(path string) error{
	"gone":          os.Remove,
	"empty":         func(path string) error { return os.WriteFile(path, nil, 0o600) },
	"cut short":     func(path string) error { return os.Truncate(path, 20) },
	"another value": func(path string) error { return os.WriteFile(path, []byte(`{}`), 0o600) },
}

func TestADamagedRecordIsRestoredOrRebuilt(t *testing.T) {
	node := testconfig.Node(t, machine.TypeControlPlane)
	flagsFor := func(origin render.EtcdOrigin) []string {
		service, _ := render.Etcd(node.EtcdSpec(), origin, node.Secrets(), node.Names())
		return service.Args
	}
	joiner := render.EtcdOrigin{Peers: []string{"a=https://192.0.2.1:2380", "b=https://[2001:db8::2]:2380"}}

	for name, damage := range damages {
		t.Run(name, func(t *testing.T) {
			m := withData(t, founderRecord)
			first, mirror := m.store.Path("etcd-membership.json"), m.store.Path("etcd-membership.mirror.json")
			for _, path := range []string{first, mirror} {
				require.NoError(t, damage(path))
				expectRecord(t, m, founderRecord)
			}

			// With both files lost, a running etcd keeps its flags, and a stopped one can found no cluster.
			for _, running := range []*render.EtcdOrigin{founderRecord.Origin, &joiner, nil} {
				want := record{Phase: resources.EtcdVoter, Origin: &render.EtcdOrigin{}, HasData: true}
				var flags []string
				if running != nil {
					want.Origin, flags = running, flagsFor(*running)
				}
				m.runningFlags = func() ([]string, error) { return flags, nil }
				require.NoError(t, damage(first))
				require.NoError(t, damage(mirror))
				expectRecord(t, m, want)
				assert.DirExists(t, m.data.Path+"/member")
			}
		})
	}
}

func TestAnUpgradeIsStillNoticedWithADamagedFile(t *testing.T) {
	for name, damage := range damages {
		m, images := emptyNode(t), resources.DataImages{Etcd: "etcd:old", APIServer: "kube-apiserver:old"}
		require.NoError(t, savedEntry.Save(m.store, images))
		require.NoError(t, damage(m.store.Path("etcd-saved-for.json")))
		saved, err := savedEntry.Load(m.store)
		require.NoError(t, err, name)
		assert.Equal(t, &images, saved, name)
	}
}

func TestForget(t *testing.T) {
	for _, stored := range []record{founderRecord, noRecord} {
		m := withData(t, stored)
		for range 2 {
			require.NoError(t, m.Forget())
			assert.DirExists(t, m.data.Discarded())
			assert.NoFileExists(t, m.store.Path("etcd-membership.json"))
			expectRecord(t, m, noRecord)
		}
	}

	foreign := withData(t, noRecord)
	foreign.data.Owner++
	require.NoError(t, foreign.Forget())
	assert.DirExists(t, foreign.data.Path+"/member")
	assert.ErrorIs(t, foreign.apply(bootstrapped{&render.EtcdOrigin{}}), errForeignData)
}

// startLeft runs the controller of a control plane that has left etcd, and still has its data.
func startLeft(t *testing.T, m *Membership) (env *reconciletest.Env, expectWait func(reason string)) {
	env = reconciletest.New(t)
	env.SetNode(testconfig.Node(t, machine.TypeControlPlane))
	resources.Boot.Put(env, resources.BootID{ID: "first"})
	serviceSpec.Put(env, resources.ServiceSpec{Want: resources.Stopped})
	serviceStatus.Put(env, resources.ServiceStatus{State: resources.Stopping})
	env.Start(m.Controller())
	return env, func(reason string) {
		env.Eventually(func(t *assert.CollectT) { assert.Contains(t, env.Wait("etcd-membership").Reason, reason) })
	}
}

func TestANodeThatLeftStaysOutUntilItsNextBoot(t *testing.T) {
	m := withData(t, record{Phase: resources.EtcdLeft, Origin: &render.EtcdOrigin{}, HasData: true})
	env, expectWait := startLeft(t, m)
	expectWait("etcd to stop")
	assert.DirExists(t, m.data.Path+"/member")

	serviceStatus.Put(env, resources.ServiceStatus{State: resources.Finished})
	expectWait("has left etcd")
	assert.DirExists(t, m.data.Discarded())
	assert.NoError(t, m.Leave(t.Context(), env))
	assert.ErrorContains(t, m.Bootstrap(t.Context(), env), "has left etcd")

	resources.Boot.Put(env, resources.BootID{ID: "second"})
	expectWait("the etcd program")
}

func TestANodeThatLeftJoinsAgainAfterBeingAWorker(t *testing.T) {
	m := withData(t, record{Phase: resources.EtcdLeft, Origin: &render.EtcdOrigin{}, HasData: true, Peers: []string{"192.0.2.2"}})
	var ended, looked atomic.Bool
	m.runningFlags = func() ([]string, error) {
		if looked.Store(true); ended.Load() {
			return nil, nil
		}
		return []string{"etcd"}, nil
	}
	env, expectWait := startLeft(t, m)
	env.SetNode(testconfig.Node(t, machine.TypeWorker))
	env.Eventually(func(t *assert.CollectT) { assert.True(t, looked.Load()) })
	assert.DirExists(t, m.data.Path+"/member")

	ended.Store(true)
	env.Eventually(func(t *assert.CollectT) {
		expectRecord(t, m, record{Phase: resources.EtcdNone, Peers: []string{"192.0.2.2"}})
	})
	assert.DirExists(t, m.data.Discarded())
	env.SetNode(testconfig.Node(t, machine.TypeControlPlane))
	expectWait("the etcd program")
}
