package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

// The effects that a testMachine records.
const (
	drained       = "drain"
	leftEtcd      = "leave etcd"
	stoppedPods   = "stop pods"
	removedPods   = "remove pods"
	droppedRules  = "drop proxy rules"
	droppedConfig = "drop config"
	restarted     = "restart agent"
	rebootedHost  = "reboot host"
	forgotEtcd    = "forget etcd"
	undidChanges  = "undo host changes"
)

// testMachine is a control plane whose effects are only recorded. Its files outlast its agents.
type testMachine struct {
	*reconciletest.Env
	t      *testing.T
	root   string
	disk   *store.Store
	config render.Node
	node   *Node
	kill   func()

	// failures are the results of effects, and hangAt is one that lasts until the agent is killed.
	failures map[string]error
	hangAt   string
	killed   chan struct{}
	unsafe   error

	mu       sync.Mutex
	effects  []string
	reported []string
}

// withMachine runs a test on a fake clock, with an agent that has just started.
func withMachine(t *testing.T, test func(*testing.T, *testMachine)) {
	config := testconfig.Node(t, machine.TypeControlPlane)
	synctest.Test(t, func(t *testing.T) {
		m := &testMachine{t: t, root: t.TempDir(), config: config, failures: map[string]error{}, kill: func() {}}
		var err error
		m.disk, err = store.Open(m.root + paths.State)
		require.NoError(t, err)
		require.NoError(t, m.startAgent())
		defer func() { m.kill() }()
		test(t, m)
	})
}

// startAgent kills the agent and starts another, which knows only what is on disk.
func (m *testMachine) startAgent() error {
	m.kill()
	m.hangAt, m.killed = "", make(chan struct{})
	m.node = &Node{
		Store: m.disk, Host: m, Cluster: m, Runtime: m, Etcd: m, root: m.root,
		DropConfig: func(context.Context) error { return m.do(droppedConfig) },
		Restart:    func() { _ = m.do(restarted) },
		OnError: func(err error) {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.reported = append(m.reported, err.Error())
		},
	}
	if err := m.node.Resume(zap.NewNop()); err != nil {
		return err
	}
	m.Env = reconciletest.New(m.t)
	m.SetNode(m.config)
	resources.EtcdMembership.Put(m, resources.Membership{Origin: &render.EtcdOrigin{}})
	require.NoError(m.t, m.node.Seed(m.t.Context(), m.State))

	stop, killed := m.Start(m.node.Controller()), m.killed
	m.kill = sync.OnceFunc(func() {
		// End the agent's context before the hanging effect returns, so that the agent cannot go on.
		go func() { synctest.Wait(); close(killed) }()
		stop()
		<-killed
	})
	return nil
}

func (m *testMachine) do(effect string) error {
	m.mu.Lock()
	m.effects = append(m.effects, effect)
	m.mu.Unlock()
	if effect == m.hangAt {
		<-m.killed
		return context.Canceled
	}
	return m.failures[effect]
}

func (m *testMachine) Drain(context.Context, resources.Reader, resources.Lifecycle, func(string)) error {
	return m.do(drained)
}
func (m *testMachine) CanLeave(context.Context, resources.Reader) error { return m.unsafe }
func (m *testMachine) Leave(context.Context, resources.Reader) error    { return m.do(leftEtcd) }
func (m *testMachine) Forget() error                                    { return m.do(forgotEtcd) }
func (m *testMachine) DropProxyRules() error                            { return m.do(droppedRules) }
func (m *testMachine) UndoChanges() error                               { return m.do(undidChanges) }
func (m *testMachine) Reboot(context.Context) error                     { return m.do(rebootedHost) }

func (m *testMachine) StopPods(_ context.Context, _ map[string]string, _ time.Duration, remove bool) error {
	if remove {
		return m.do(removedPods)
	}
	return m.do(stoppedPods)
}

// settle moves the fake clock past every delay of an action, and returns the effects since the last
// call. Retries of one effect count once.
func (m *testMachine) settle() []string {
	reconciletest.Advance(2 * podsLimit)
	m.mu.Lock()
	defer m.mu.Unlock()
	effects := slices.Compact(m.effects)
	m.effects = nil
	return effects
}

func (m *testMachine) run(intent resources.Lifecycle) []string {
	m.t.Helper()
	_, err := m.node.Begin(m.t.Context(), intent)
	require.NoError(m.t, err)
	return m.settle()
}

func (m *testMachine) restartAgent() []string {
	m.t.Helper()
	require.NoError(m.t, m.startAgent())
	return m.settle()
}

func (m *testMachine) rebootHost() []string {
	m.t.Helper()
	m.kill()
	require.NoError(m.t, os.RemoveAll(m.root+paths.Run))
	return m.restartAgent()
}

var (
	gracefulReboot   = resources.Lifecycle{Action: resources.Reboot, Graceful: true}
	gracefulShutdown = resources.Lifecycle{Action: resources.Shutdown, Graceful: true}
	gracefulReset    = resources.Lifecycle{Action: resources.Reset, Graceful: true}
)

var actions = map[string]struct {
	intent  resources.Lifecycle
	effects []string
}{
	"reboot":          {resources.Lifecycle{Action: resources.Reboot}, []string{stoppedPods, droppedRules, restarted}},
	"graceful reboot": {gracefulReboot, []string{drained, stoppedPods, droppedRules, restarted}},
	"powercycle":      {resources.Lifecycle{Action: resources.Reboot, Powercycle: true}, []string{stoppedPods, droppedRules, rebootedHost}},
	"forced shutdown": {resources.Lifecycle{Action: resources.Shutdown}, []string{stoppedPods, droppedRules}},
	"shutdown":        {gracefulShutdown, []string{drained, stoppedPods, droppedRules}},
	"forced reset":    {resources.Lifecycle{Action: resources.Reset}, []string{removedPods, droppedRules, droppedConfig, restarted}},
	"reset":           {gracefulReset, []string{drained, leftEtcd, removedPods, droppedRules, droppedConfig, restarted}},
	"reset of data":   {resources.Lifecycle{Action: resources.Reset, Graceful: true, KeepConfig: true}, []string{drained, leftEtcd, removedPods, droppedRules, restarted}},
}

func TestTheOrderOfEachActionsEffects(t *testing.T) {
	for name, action := range actions {
		t.Run(name, func(t *testing.T) {
			withMachine(t, func(t *testing.T, m *testMachine) {
				assert.Equal(t, action.effects, m.run(action.intent))
				assert.Empty(t, m.reported)
			})
		})
	}
}

func TestAKilledAgentResumesAtTheSameStep(t *testing.T) {
	for name, action := range actions {
		for i, effect := range action.effects {
			remaining := action.effects[i:]
			switch reset := action.intent.Action == resources.Reset; {
			case reset && (effect == droppedConfig || effect == restarted):
				remaining = []string{forgotEtcd, undidChanges}
			case effect == restarted:
				remaining = nil
			}
			t.Run(fmt.Sprintf("%s at %s", name, effect), func(t *testing.T) {
				withMachine(t, func(t *testing.T, m *testMachine) {
					m.hangAt = effect
					require.Equal(t, action.effects[:i+1], m.run(action.intent))
					assert.Equal(t, remaining, m.restartAgent())
					assert.Empty(t, m.reported)
				})
			})
		}
	}
}

func TestAStepWaitsForItsServicesToStop(t *testing.T) {
	withMachine(t, func(t *testing.T, m *testMachine) {
		set := func(service string, state resources.ServiceState) {
			resources.ServiceStatuses.ID(service).Put(m, resources.ServiceStatus{State: state})
		}
		runtime := []string{render.EtcdService, render.ContainerdService, render.KubePrismService}
		for _, service := range append(runtime, render.KubeletService) {
			set(service, resources.Running)
		}
		assert.Equal(t, []string{drained, leftEtcd}, m.run(gracefulReset))
		assert.Equal(t, []string{render.KubeletService}, resources.Intent.Get(m).Halted, "containerd must still run, to stop the pods")

		set(render.KubeletService, resources.Finished)
		assert.Equal(t, []string{removedPods}, m.settle())
		for _, service := range runtime {
			assert.Empty(t, m.settle())
			assert.Equal(t, "waiting for "+service+" to stop, for the reset", m.Wait("lifecycle").Reason)
			set(service, resources.Finished)
		}
		assert.Equal(t, []string{droppedRules, droppedConfig, restarted}, m.settle())
	})
}

func TestARebootEndsWithANewBootID(t *testing.T) {
	withMachine(t, func(t *testing.T, m *testMachine) {
		before := resources.Boot.Get(m).ID
		m.restartAgent()
		assert.Equal(t, before, resources.Boot.Get(m).ID)
		m.run(gracefulReboot)
		m.restartAgent()
		assert.NotEqual(t, before, resources.Boot.Get(m).ID)
		assert.Nil(t, resources.Intent.Get(m))
	})
}

func TestAPowercycleSparesASharedKernel(t *testing.T) {
	withMachine(t, func(t *testing.T, m *testMachine) {
		m.config.Host.SharedKernel = true
		m.SetNode(m.config)
		assert.Equal(t, actions["reboot"].effects, m.run(actions["powercycle"].intent))
	})
}

func TestAShutdownLastsUntilAReboot(t *testing.T) {
	withMachine(t, func(t *testing.T, m *testMachine) {
		m.run(gracefulShutdown)
		assert.Empty(t, m.restartAgent())
		assert.True(t, resources.Intent.Get(m).Halts(render.KubeletService))
		_, err := m.node.Begin(t.Context(), gracefulReset)
		require.ErrorContains(t, err, "the node is shut down")

		assert.Equal(t, actions["reboot"].effects, m.run(actions["reboot"].intent))
		m.restartAgent()
		assert.Nil(t, resources.Intent.Get(m))
	})
}

func TestOnlyAResetOutlastsARebootOfTheHost(t *testing.T) {
	for _, intent := range []resources.Lifecycle{gracefulReboot, gracefulShutdown, gracefulReset} {
		withMachine(t, func(t *testing.T, m *testMachine) {
			m.hangAt = drained
			m.run(intent)
			if effects := m.rebootHost(); intent.Action == resources.Reset {
				assert.Equal(t, actions["reset"].effects, effects)
			} else {
				assert.Empty(t, effects, intent.Action)
				assert.Nil(t, resources.Intent.Get(m), intent.Action)
			}
		})
	}
}

func TestASecondActionIsRefused(t *testing.T) {
	withMachine(t, func(t *testing.T, m *testMachine) {
		m.hangAt = drained
		m.run(gracefulShutdown)
		_, err := m.node.Begin(t.Context(), gracefulReboot)
		require.EqualError(t, err, "a shutdown is under way, at step cordonAndDrainNode")
		assert.Equal(t, actions["shutdown"].effects, m.restartAgent())
	})
}

func TestAFailedBestEffortStepIsReportedAndSkipped(t *testing.T) {
	withMachine(t, func(t *testing.T, m *testMachine) {
		broken := errors.New("broken")
		m.failures = map[string]error{drained: broken, removedPods: broken, droppedRules: broken}
		assert.Equal(t, actions["reset"].effects, m.run(gracefulReset))
		assert.Equal(t, "cordonAndDrainNode: broken; stopAllPods: broken; stopRuntime: broken", strings.Join(m.reported, "; "))
	})
}

func TestAResetThatWouldBreakEtcdIsRefusedUnlessForced(t *testing.T) {
	withMachine(t, func(t *testing.T, m *testMachine) {
		m.unsafe = errors.New("no quorum")
		_, err := m.node.Begin(t.Context(), gracefulReset)
		require.Equal(t, UnsafeResetError{Cause: m.unsafe}, err)
		assert.Empty(t, m.restartAgent())
		assert.Equal(t, actions["forced reset"].effects, m.run(actions["forced reset"].intent))
	})
}

func TestAResetIsAbortedIfTheNodeCannotLeaveEtcd(t *testing.T) {
	withMachine(t, func(t *testing.T, m *testMachine) {
		m.failures[leftEtcd] = errors.New("no quorum")
		assert.Equal(t, []string{drained, leftEtcd}, m.run(gracefulReset))
		assert.Equal(t, []string{"leave etcd: no quorum"}, m.reported)
		assert.Nil(t, resources.Intent.Get(m))
		assert.Empty(t, m.restartAgent())
	})
}

func TestAResetWaitsToLearnWhetherTheNodeIsInEtcd(t *testing.T) {
	withMachine(t, func(t *testing.T, m *testMachine) {
		resources.EtcdMembership.Remove(m)
		assert.Equal(t, []string{drained}, m.run(gracefulReset))
		resources.EtcdMembership.Put(m, resources.Membership{})
		assert.Equal(t, actions["forced reset"].effects, m.settle())
	})
}

func TestAResetCanBeCancelledUntilItStopsPods(t *testing.T) {
	for effect, cancelled := range map[string]bool{drained: true, leftEtcd: true, removedPods: false, droppedRules: false} {
		withMachine(t, func(t *testing.T, m *testMachine) {
			m.hangAt = effect
			m.run(gracefulReset)
			m.kill()
			require.NoError(t, m.node.CancelPending())
			assert.Equal(t, !cancelled, m.node.Resetting(), effect)
		})
	}
}
