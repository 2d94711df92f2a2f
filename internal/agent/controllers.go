package agent

import (
	"os"
	"slices"
	"time"

	"github.com/cosi-project/runtime/pkg/state"
	"go.uber.org/zap"

	"github.com/tholepin/thole/internal/agent/api"
	"github.com/tholepin/thole/internal/agent/controllers/change"
	"github.com/tholepin/thole/internal/agent/controllers/checkup"
	"github.com/tholepin/thole/internal/agent/controllers/controlplane"
	"github.com/tholepin/thole/internal/agent/controllers/credentials"
	"github.com/tholepin/thole/internal/agent/controllers/endpoints"
	"github.com/tholepin/thole/internal/agent/controllers/etcd"
	"github.com/tholepin/thole/internal/agent/controllers/facts"
	"github.com/tholepin/thole/internal/agent/controllers/hostsetup"
	"github.com/tholepin/thole/internal/agent/controllers/lifecycle"
	"github.com/tholepin/thole/internal/agent/controllers/logship"
	"github.com/tholepin/thole/internal/agent/controllers/machineconfig"
	"github.com/tholepin/thole/internal/agent/controllers/manifests"
	"github.com/tholepin/thole/internal/agent/controllers/nodeobject"
	"github.com/tholepin/thole/internal/agent/controllers/notify"
	"github.com/tholepin/thole/internal/agent/controllers/openfirewall"
	"github.com/tholepin/thole/internal/agent/controllers/pool"
	"github.com/tholepin/thole/internal/agent/controllers/runtime"
	"github.com/tholepin/thole/internal/agent/controllers/selfupgrade"
	"github.com/tholepin/thole/internal/agent/controllers/services"
	"github.com/tholepin/thole/internal/agent/controllers/staticpods"
	"github.com/tholepin/thole/internal/agent/controllers/status"
	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/doctor"
	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// node has the dependencies that the controllers share.
type node struct {
	options Options
	log     *zap.Logger
	level   zap.AtomicLevel
	now     func() time.Time

	users     hostspec.Users
	state     state.State
	store     *store.Store
	ledger    *ledger.Ledger
	firewall  *ledger.Ledger
	runtime   *cri.Client
	nodes     *kube.Nodes
	api       *api.Server
	facts     facts.Source
	config    *machineconfig.Manager
	lifecycle *lifecycle.Node
	releases  *selfupgrade.Upgrader
	etcd      *etcd.Membership
	manifests *manifests.Applier
	podServer staticpods.Endpoint
	// pool is nil on a host that is registered for none.
	pool     *pool.Host
	restarts <-chan os.Signal
}

// controllers lists each controller after those that it waits for, which puts
// the root cause at the top of "talosctl get waits".
func (n *node) controllers() []reconcile.Controller {
	return slices.Concat(
		[]reconcile.Controller{
			n.lifecycle.Controller(),
			n.facts.Controller(),
			runtime.Containerd(),
			services.Controller(n.store, services.Service{ID: render.ContainerdService, Probe: n.runtime.Ping, BeforeStart: runtime.BeforeContainerd}),
			runtime.Bundle(n.options.Bundle),

			machineconfig.Controller(n.level),
			change.Controller(n.config.Rollout(), resources.View{Source: n.state}, n.runtime),
			facts.Identity(),
			hostsetup.Controller(n.ledger),
			hostsetup.Sockets(n.ledger),
			hostsetup.Plugins(n.ledger),
		},
		n.firewallControllers(),
		[]reconcile.Controller{
			endpoints.FromConfig(),
			credentials.Talos(n.store, n.now),
		},
		n.api.Controllers(),
		n.etcdControllers(),
		n.kubePrismControllers(),
		n.kubeletControllers(),
		[]reconcile.Controller{
			runtime.APIServerImages(),
			credentials.Kubernetes(n.store, n.now),
			controlplane.Crashes(n.runtime),
			controlplane.Readiness(n.runtime),
			controlplane.Leases(n.runtime),
		},
		controlplane.Components(n.store, n.runtime),
		[]reconcile.Controller{
			staticpods.Server(n.podServer, n.runtime, staticpods.GuardWithNftables(n.ledger)),
		},
		n.clusterObjectControllers(),
		[]reconcile.Controller{
			nodeobject.Watch(n.nodes),
			nodeobject.Metadata(n.nodes),
			lifecycle.Uncordon(),
		},
		n.networkControllers(),
		n.availabilityControllers(),
		[]reconcile.Controller{
			n.releases.Controller(selfupgrade.DefaultTiming),
			staticpods.Statuses(),
			checkup.Controller(doctor.Subject{SharedKernel: n.options.SharedKernel, OpensFirewall: n.options.OpenFirewall}),
			facts.Disks(),
			status.Controller(),
			status.WaitsFile(paths.Logs + "/waits.txt"),
			status.Timeline(n.runtime),
			logship.Controller(serviceLogs()),
			n.api.EventSink(),
			notify.Controller(),
		},
		n.poolControllers(),
		n.metricsControllers(),
	)
}

// firewallControllers returns none during an install or uninstall (see Offline), which leaves the
// firewall as it is.
func (n *node) firewallControllers() []reconcile.Controller {
	if n.firewall == nil {
		return nil
	}
	return []reconcile.Controller{openfirewall.Controller(n.firewall, n.nodes, n.options.OpenFirewall, n.takesFirstConfig())}
}

func serviceLogs() map[string]string {
	logs := map[string]string{}
	for _, id := range []string{resources.AgentService, render.ContainerdService, render.EtcdService, render.KubeletService, render.KubePrismService} {
		logs[id] = paths.ServiceLog(id)
	}
	return logs
}
