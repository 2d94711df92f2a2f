package rollout

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

const (
	serverFlag = "cluster: {apiServer: {extraArgs: {event-ttl: 2h}}}"
	etcdFlag   = "cluster: {etcd: {extraArgs: {max-request-bytes: '10'}}}"
	file       = "machine: {files: [{op: create, path: /var/example, content: x}]}"
	label      = "machine: {nodeLabels: {a: b}}"
)

type node struct {
	*Rollout
	t    *testing.T
	env  *reconciletest.Env
	disk *store.Store
}

func load(t *testing.T, patches ...string) *config.Config {
	cfg, findings := config.Load(testconfig.Text(t, machine.TypeControlPlane, patches...))
	require.NoError(t, findings.Err())
	return cfg
}

func newNode(t *testing.T, patches ...string) *node {
	disk, err := store.Open(t.TempDir())
	require.NoError(t, err)
	n := &node{t: t, disk: disk}
	n.open()
	n.want(Request{Config: load(t, patches...)})
	return n
}

func (n *node) open() {
	n.env = reconciletest.New(n.t)
	var err error
	n.Rollout, err = Open(n.env.State, n.disk)
	require.NoError(n.t, err)
}

// restart keeps only what is on disk.
func (n *node) restart() {
	n.open()
	n.want(Request{Config: n.Stored()})
}

func (n *node) want(request Request) { require.NoError(n.t, n.Want(n.t.Context(), request)) }

func (n *node) apply(patches ...string) {
	n.want(Request{Config: load(n.t, patches...), Applied: true})
}

func (n *node) model() *config.Model { return resources.Model.Get(n.env) }

func (n *node) pending() (parts []Part) {
	for _, step := range n.Status().Pending {
		parts = append(parts, step.Parts...)
	}
	return parts
}

func (n *node) begin() {
	require.NoError(n.t, n.Begin(n.t.Context(), n.Status().Pending[0], []string{"a check"}))
}

func (n *node) pass() { require.NoError(n.t, n.Pass(n.t.Context(), *n.Status().Trial, false)) }

func (n *node) fail() {
	require.NoError(n.t, n.Fail(n.t.Context(), *n.Status().Trial, Fault{Check: "a check", Cause: "it broke"}))
}

func (n *node) cured() { require.NoError(n.t, n.Reject(n.t.Context(), *n.Status().Trial, "")) }

func (n *node) rollBack() {
	n.begin()
	n.fail()
	n.cured()
}

func TestOneBadPartHoldsBackNoOther(t *testing.T) {
	n := newNode(t)
	n.apply(serverFlag, etcdFlag, label)
	assert.Equal(t, "b", n.model().Node.Labels["a"], "a label needs no trial")
	assert.Equal(t, []Part{Etcd, APIServer}, n.pending())

	n.begin()
	assert.NotEmpty(t, n.model().ControlPlane.Etcd.ExtraArgs)
	assert.Empty(t, n.model().ControlPlane.APIServer.ExtraArgs)
	n.fail()
	assert.Empty(t, n.Status().Rejected, "nothing is blamed before the rollback has cured the fault")
	n.restart()
	n.cured()
	n.begin()
	n.pass()

	n.restart()
	assert.Equal(t, map[Part]string{Etcd: "etcd was rolled back after a change to --max-request-bytes: it broke"}, n.Status().Rejected)
	assert.Equal(t, load(t, serverFlag, label).Model, n.model())
	assert.Empty(t, n.pending())
}

func TestRejectionHoldsUntilItsPartChangesOrTheConfigIsAppliedAgain(t *testing.T) {
	n := newNode(t)
	n.apply(etcdFlag)
	n.rollBack()

	n.apply(etcdFlag, label)
	assert.Empty(t, n.pending())
	n.apply(etcdFlag, label)
	require.Equal(t, []Part{Etcd}, n.pending())
	assert.Equal(t, 1, n.Status().Pending[0].Attempts)
	n.rollBack()

	n.apply(etcdFlag, file)
	assert.Equal(t, []Part{Host, Etcd}, n.pending(), "it may have lacked the file")

	n.apply()
	assert.Empty(t, n.pending(), "what runs as wanted is left alone")
	assert.Empty(t, n.Status().Rejected)
}

func TestChangeReturnsIfItsRollbackCuresNothing(t *testing.T) {
	n := newNode(t)
	n.apply(serverFlag)
	n.begin()
	n.fail()
	n.fail()
	assert.Empty(t, n.Status().Rejected)
	assert.Equal(t, []Part{APIServer}, n.pending())
}

func TestFileIsBlamedForTheRestartThatItBreaks(t *testing.T) {
	n := newNode(t)
	n.apply(file, serverFlag)
	n.begin()
	n.pass()
	n.begin()
	n.fail()
	require.True(t, n.Status().Trial.Widens)
	n.fail()
	assert.Empty(t, n.model().HostChanges.Files)
	n.cured()
	assert.Equal(t, map[Part]string{Host: "host was rolled back after a change to /var/example: it broke"}, n.Status().Rejected)
	assert.Equal(t, []Part{APIServer}, n.pending())
}

func TestUndoDuringATrialBlamesNothing(t *testing.T) {
	n := newNode(t)
	n.apply(serverFlag)
	n.begin()
	outdated := *n.Status().Trial
	n.apply()
	assert.Empty(t, n.model().ControlPlane.APIServer.ExtraArgs)
	assert.ErrorIs(t, n.Fail(t.Context(), outdated, Fault{}), ErrOutdated)
	n.fail()
	assert.Empty(t, n.model().ControlPlane.APIServer.ExtraArgs)
	assert.Empty(t, n.Status().Rejected)
}

func TestKeysAreNeverTakenBack(t *testing.T) {
	n := newNode(t)
	n.apply("cluster: {token: abcdef.0123456789abcdef}")
	n.begin()
	n.fail()
	assert.Equal(t, "abcdef.0123456789abcdef", n.model().Cluster.Token)
	assert.Nil(t, n.Status().Trial)
}

func TestTryModeReturnsToWhatRanAndNotToWhatWasRejected(t *testing.T) {
	n := newNode(t)
	n.apply(etcdFlag)
	n.rollBack()
	n.want(Request{Config: load(t, "cluster: {etcd: {extraArgs: {log-level: warn}}}"), TryMode: true, Applied: true})
	n.begin()
	n.pass()
	assert.NotNil(t, resources.ConfigInTryMode.Get(n.env))

	n.restart()
	require.True(t, n.Status().Pending[0].Final)
	n.begin()
	n.pass()
	assert.Empty(t, n.model().ControlPlane.Etcd.ExtraArgs)
	assert.Contains(t, n.Status().Rejected, Etcd)
	assert.Nil(t, resources.ConfigInTryMode.Get(n.env))
}

func TestUntestedChangeKeepsItsWayBack(t *testing.T) {
	n := newNode(t)
	for _, level := range []string{"1", "2"} {
		n.apply("cluster: {scheduler: {extraArgs: {v: '" + level + "'}}}")
		n.begin()
		require.NoError(t, n.Pass(t.Context(), *n.Status().Trial, true))
		require.NoError(t, n.EndWatch(t.Context(), n.Status()))
	}
	require.NoError(t, n.Reopen(t.Context(), n.Status(), Scheduler, nil))
	n.fail()
	n.cured()
	assert.Empty(t, n.model().ControlPlane.Scheduler.ExtraArgs)
	assert.Contains(t, n.Status().Rejected, Scheduler)
}

func TestUntestedChangeIsRolledBackForAFaultSeenElsewhere(t *testing.T) {
	n := newNode(t)
	n.apply("cluster: {scheduler: {extraArgs: {v: '1'}}}")
	digest := n.Status().Pending[0].Digest()
	n.begin()
	require.NoError(t, n.Pass(t.Context(), *n.Status().Trial, true))
	require.Equal(t, digest, n.Status().Watched[0].Change.Digest(), "the control planes know a change by its digest")

	require.NoError(t, n.RollBack(t.Context(), n.Status(), Scheduler, []string{"a check"}, Fault{Check: "a check", Cause: "it broke elsewhere"}))
	assert.Empty(t, n.model().ControlPlane.Scheduler.ExtraArgs)
	assert.Equal(t, RolledBack, n.Status().Trial.Phase)
	n.cured()
	assert.Contains(t, n.Status().Rejected[Scheduler], "it broke elsewhere")
}

func TestNodeOutsideAClusterTakesAllButARejectedChangeAtOnce(t *testing.T) {
	n := newNode(t)
	n.apply(etcdFlag)
	n.rollBack()
	n.want(Request{Config: load(t, etcdFlag, serverFlag), Applied: true, AtOnce: true})
	assert.Equal(t, load(t, serverFlag).Model, n.model())
}

func TestRejectionOfTheFirstReleaseHolds(t *testing.T) {
	disk, err := store.Open(t.TempDir())
	require.NoError(t, err)
	require.NoError(t, disk.Write("rollout-kubelet.json", []byte(`{"good": {"id": "1", "spec": {}}}`)))
	require.NoError(t, disk.Write("rollout-etcd.json",
		[]byte(`{"good": {"id": "1", "spec": {"Args": ["--good"]}}, "rejection": {"id": "2", "context": "3", "cause": "it ended", "ran": true}}`)))
	n := &node{t: t, disk: disk}
	n.open()
	n.want(Request{Config: load(t, etcdFlag)})
	n.restart()
	legacyArgs := func(program string) []string {
		spec, err := LegacySpec[resources.ServiceSpec](n.env, disk, program)
		if require.NoError(t, err); spec == nil {
			return nil
		}
		return spec.Args
	}
	assert.Equal(t, []string{"--good"}, legacyArgs("etcd"))
	assert.Nil(t, legacyArgs("kubelet"))
	assert.Contains(t, n.Status().Rejected[Etcd], "it ended")

	n.apply(etcdFlag)
	n.begin()
	assert.Nil(t, legacyArgs("etcd"))
	n.fail()
	n.cured()
	assert.Equal(t, []string{"--good"}, legacyArgs("etcd"))

	n.apply()
	n.begin()
	n.pass()
	require.NoError(t, n.EndWatch(t.Context(), n.Status()))
	assert.NoFileExists(t, disk.Path("rollout-etcd.json"))
	assert.Nil(t, resources.OtherConfigsInUse.Get(n.env))
}

// Whatever is applied, tried and restarted in whatever order, a node comes to rest with
// every harmless part of its stored config, and with no harmful one.
func TestNodeComesToRestWithoutHarm(t *testing.T) {
	var configs []*config.Config
	for _, etcd := range []string{"one", "two", "bad"} {
		for _, server := range []string{"one", "two", "bad"} {
			configs = append(configs, load(t, fmt.Sprintf("cluster: {etcd: {extraArgs: {x: %s}}, apiServer: {extraArgs: {x: %s}}}", etcd, server)))
		}
	}
	values := func(m *config.Model) map[Part]string {
		return map[Part]string{Etcd: m.ControlPlane.Etcd.ExtraArgs["x"][0], APIServer: m.ControlPlane.APIServer.ExtraArgs["x"][0]}
	}
	step := func(n *node) bool {
		switch status := n.Status(); {
		case status.Trial == nil && len(status.Pending) == 0:
			return false
		case status.Trial == nil:
			n.begin()
		case slices.Contains(slices.Collect(maps.Values(values(n.model()))), "bad"):
			n.fail()
		case status.Trial.Phase == Trying:
			n.pass()
		default:
			n.cured()
		}
		return true
	}

	for seed := range uint64(15) {
		r, n := rand.New(rand.NewPCG(seed, 0)), newNode(t, "cluster: {etcd: {extraArgs: {x: one}}, apiServer: {extraArgs: {x: one}}}")
		for range 25 {
			switch cfg := configs[r.IntN(len(configs))]; r.IntN(8) {
			case 0, 1:
				n.want(Request{Config: cfg, Applied: true})
			case 2:
				n.want(Request{Config: cfg, Applied: true, TryMode: true})
			case 3:
				n.restart()
			default:
				step(n)
			}
		}
		n.restart()
		for steps := 0; step(n); steps++ {
			require.Less(t, steps, 20, "seed %d", seed)
		}
		for part, wanted := range values(n.Stored().Model) {
			running := values(n.model())[part]
			assert.NotEqual(t, "bad", running, "seed %d", seed)
			assert.Equal(t, wanted == "bad", n.Status().Rejected[part] != "", "seed %d", seed)
			assert.True(t, wanted == "bad" || running == wanted, "seed %d", seed)
		}
	}
}
