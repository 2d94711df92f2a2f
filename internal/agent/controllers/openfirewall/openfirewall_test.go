package openfirewall

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

var talosAPI = hostspec.TCP(50000)

// fixture is a configured worker whose controller has not started. It runs on a fake clock.
type fixture struct {
	*reconciletest.Env
	host  *fakeFirewall
	nodes *kube.Nodes
}

func onWorker(t *testing.T, test func(*testing.T, fixture)) {
	node := testconfig.Node(t, machine.TypeWorker)
	synctest.Test(t, func(t *testing.T) {
		f := fixture{reconciletest.New(t), newFakeFirewall(), kube.NewNodes()}
		f.SetNode(node)
		test(t, f)
	})
}

func (f fixture) start(wanted, maintenance bool) {
	f.Start(controller(f.host, f.nodes, wanted, maintenance))
	synctest.Wait()
}

// listNodes gives the cache a whole list, as addresses by Node name.
func (f fixture) listNodes(all map[string][]string) {
	var list []*corev1.Node
	for name, addresses := range all {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
		for _, address := range addresses {
			node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: address})
		}
		list = append(list, node)
	}
	f.nodes.Replace(list...)
	synctest.Wait()
}

func TestRulesFollowTheConfig(t *testing.T) {
	controlPlane := testconfig.Node(t, machine.TypeControlPlane)
	onWorker(t, func(t *testing.T, f fixture) {
		f.start(true, false)
		assert.True(t, f.host.allows(talosAPI))
		assert.False(t, f.host.allows(hostspec.TCP(6443)))

		f.SetNode(controlPlane)
		synctest.Wait()
		assert.True(t, f.host.allows(hostspec.TCP(6443)))

		resources.Model.Remove(f)
		synctest.Wait()
		assert.Empty(t, f.host.allowed())
	})
}

func TestMaintenanceModeOpensOnlyTheTalosAPI(t *testing.T) {
	onWorker(t, func(t *testing.T, f fixture) {
		f.host.rules["iptables-peers"] = []hostspec.Opening{tunnelFrom("198.51.100.11")}
		resources.Model.Remove(f)
		f.start(true, true)
		assert.Equal(t, []hostspec.Opening{talosAPI}, f.host.allowed())
	})
}

func TestTurningTheSettingOffRemovesEarlierRules(t *testing.T) {
	onWorker(t, func(t *testing.T, f fixture) {
		f.host.rules["iptables-ports"] = []hostspec.Opening{talosAPI}
		f.start(false, true)
		assert.Empty(t, f.host.allowed())
		assert.NotNil(t, resources.FirewallTried.Get(f), "systemd is told that the agent is ready only after this")
	})
}

func TestTunnelIsOpenOnlyToTheOtherNodes(t *testing.T) {
	onWorker(t, func(t *testing.T, f fixture) {
		earlier := tunnelFrom("198.51.100.99")
		f.host.rules["iptables-peers"] = []hostspec.Opening{earlier}
		f.start(true, false)
		assert.True(t, f.host.allows(earlier), "a restart must not cut off peers before the Nodes are listed")

		f.listNodes(map[string][]string{
			"node-1":     {"198.51.100.10"},
			"dual-stack": {"2001:db8::11", "198.51.100.11", "203.0.113.11"},
			"ipv6-only":  {"2001:db8::12"},
		})
		assert.ElementsMatch(t, append(resources.Node(f).FirewallRules(), tunnelFrom("198.51.100.11")), f.host.allowed())

		f.listNodes(nil)
		assert.False(t, f.host.allows(tunnelFrom("198.51.100.11")))
	})
}

func TestRulesReturnAfterTheFirewallIsReloaded(t *testing.T) {
	for name, delay := range map[string]time.Duration{"before the first recheck": time.Second, "much later": time.Hour} {
		t.Run(name, func(t *testing.T) {
			onWorker(t, func(t *testing.T, f fixture) {
				f.start(true, false)
				reconciletest.Advance(delay)
				f.host.reload()
				reconciletest.Advance(recheckPeriod)
				assert.True(t, f.host.allows(talosAPI))
			})
		})
	}
}

func TestUnchangedFirewallIsNotWrittenAgain(t *testing.T) {
	onWorker(t, func(t *testing.T, f fixture) {
		f.start(true, false)
		reconciletest.Advance(recheckPeriod)
		writes := f.host.written()
		reconciletest.Advance(time.Hour)
		assert.Equal(t, writes, f.host.written())
	})
}

func TestFailureIsShownAndRetried(t *testing.T) {
	onWorker(t, func(t *testing.T, f fixture) {
		f.host.failWith(errors.New("iptables is locked"))
		f.start(true, false)
		assert.Equal(t, resources.Wait{Reason: "open the host's firewall: iptables is locked", Failing: true}, f.Wait("firewall"))
		assert.NotNil(t, resources.FirewallTried.Get(f), "a broken firewall must not block 'systemctl start'")

		f.host.failWith(nil)
		reconciletest.Advance(time.Second)
		assert.True(t, f.host.allows(talosAPI))
		assert.Zero(t, f.Wait("firewall"))
	})
}
