package agent

import (
	"slices"
	"testing"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/tholepin/thole/internal/agent/api"
	"github.com/tholepin/thole/internal/agent/controllers/etcd"
	"github.com/tholepin/thole/internal/agent/controllers/lifecycle"
	"github.com/tholepin/thole/internal/agent/controllers/machineconfig"
	"github.com/tholepin/thole/internal/agent/controllers/manifests"
	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

// openIn is open for a state folder of the test's own. The node's controllers can be listed, but
// must not be run, because they would change the host.
func openIn(t *testing.T, dir string, flags ...string) (*node, *reconciletest.Env) {
	env := reconciletest.New(t)
	resources.HostFacts.Put(env, testconfig.Host())
	n := &node{state: env.State, log: zap.NewNop(), level: zap.NewAtomicLevel(), now: time.Now, nodes: kube.NewNodes()}
	require.NoError(t, n.options.Flags().Parse(flags))
	var err error
	n.store, err = store.Open(dir)
	require.NoError(t, err)
	n.firewall, err = ledger.Firewall.Open(n.store)
	require.NoError(t, err)
	n.manifests = manifests.NewApplier(manifests.DefaultTiming)
	n.etcd = etcd.NewMembership(n.store, n.users.Etcd)
	n.lifecycle = &lifecycle.Node{Store: n.store, Etcd: n.etcd}
	n.config, err = machineconfig.Open(t.Context(), n.state, n.store)
	require.NoError(t, err)
	n.api, err = api.New(t.Context(), api.Node{State: n.state, Log: n.log})
	require.NoError(t, err)
	return n, env
}

func allControllers(t *testing.T) []reconcile.Controller {
	n, _ := openIn(t, t.TempDir(), "--metrics-listen=127.0.0.1:9100")
	return n.controllers()
}

func names(controllers []reconcile.Controller) (all []string) {
	for _, c := range controllers {
		all = append(all, c.Name)
	}
	return all
}

func describe(ref resources.Ref) string {
	ptr := ref.Pointer()
	return ptr.Type() + "/" + ptr.ID()
}

// overlap reports whether two references can name the same resource.
func overlap(a, b resource.Metadata) bool {
	return a.Namespace() == b.Namespace() && a.Type() == b.Type() && (a.ID() == b.ID() || a.ID() == "" || b.ID() == "")
}

func includes(refs []resources.Ref, wanted resources.Ref) bool {
	return slices.ContainsFunc(refs, func(ref resources.Ref) bool { return overlap(ref.Pointer(), wanted.Pointer()) })
}

func writersOf(controllers []reconcile.Controller, ref resources.Ref) []string {
	return names(slices.DeleteFunc(slices.Clone(controllers), func(c reconcile.Controller) bool { return !includes(c.Outputs, ref) }))
}

func TestRuntimeAcceptsEveryController(t *testing.T) {
	_, err := reconcile.NewRuntime(reconciletest.New(t).State, zap.NewNop(), allControllers(t)...)
	assert.NoError(t, err)
}

func TestEveryInputHasAWriter(t *testing.T) {
	// The controller loop, the config manager, the lifecycle and the pool write these directly.
	writtenElsewhere := []resources.Ref{
		resources.Waits, resources.Intent, resources.Boot, resources.Release, resources.PoolClaim,
		resources.Model, resources.StoredConfigFaults, resources.OtherConfigsInUse, resources.ConfigInTryMode,
	}
	controllers := allControllers(t)
	for _, c := range controllers {
		for _, input := range c.Inputs {
			if !includes(append(writtenElsewhere, resources.LegacySpecInUse(c.Name)), input) {
				assert.NotEmpty(t, writersOf(controllers, input), "%s reads %s, which nothing writes", c.Name, describe(input))
			}
		}
	}
}

// Only the controller that created a resource may change it, so a second writer would keep failing.
func TestNoResourceHasTwoWriters(t *testing.T) {
	// A controller that declares all of one of these kinds chooses its IDs as it runs.
	sharedKinds := []resources.Ref{resources.Diagnostics, resources.Notices, resources.StaticPods, resources.Endpoints}
	controllers := allControllers(t)
	for i, c := range controllers {
		controllers[i].Outputs = slices.DeleteFunc(slices.Clone(c.Outputs), func(output resources.Ref) bool {
			return output.Pointer().ID() == "" && includes(sharedKinds, output)
		})
	}
	for _, c := range controllers {
		for _, output := range c.Outputs {
			assert.Equal(t, []string{c.Name}, writersOf(controllers, output), "the writers of %s", describe(output))
		}
	}
}

func TestEveryServiceSpecHasASupervisorListedAfterIt(t *testing.T) {
	controllers := allControllers(t)
	for i, c := range controllers {
		for _, output := range c.Outputs {
			if includes([]resources.Ref{resources.ServiceSpecs}, output) {
				id := output.Pointer().ID()
				assert.Equal(t, []string{id}, writersOf(controllers[i+1:], resources.ServiceStatuses.ID(id)))
				assert.Contains(t, serviceLogs(), id, "the service's log must reach the logging destinations")
			}
		}
	}
}

// "talosctl get waits" and systemd's status line show the waits in the order of the controllers.
func TestRootCauseIsListedFirst(t *testing.T) {
	all := names(allControllers(t))
	assert.Less(t, len(all), 99, "the IDs of waits have two digits, and run adds one controller")
	for _, chain := range [][]string{
		{"lifecycle", "host-facts", "containerd", "bundle", "etcd-program", "etcd-membership", "etcd", "kube-apiserver", "manifests-apply", "pod-network"},
		{"config", "host-setup", "kubelet-program", "kubelet", "kube-apiserver", "kube-scheduler", "nodes"},
		{"firewall", "api-certificates", "apid"},
	} {
		assert.Equal(t, chain, slices.DeleteFunc(slices.Clone(all), func(name string) bool { return !slices.Contains(chain, name) }))
	}
}

func TestMetricsAreServedOnlyIfAskedFor(t *testing.T) {
	n, _ := openIn(t, t.TempDir())
	assert.NotContains(t, names(n.controllers()), "metrics")
	assert.Contains(t, names(allControllers(t)), "metrics")
}

func TestFirewallControllerIsLeftOutOnlyOffline(t *testing.T) {
	n, _ := openIn(t, t.TempDir())
	assert.Contains(t, names(n.controllers()), "firewall", "without --open-firewall it removes earlier rules")
	n.firewall = nil
	assert.NotContains(t, names(n.controllers()), "firewall")
}
