// Package balancer runs and configures KubePrism, Talos's name for the load balancer on each node's
// loopback through which local clients reach any API server.
//
// Only the port is part of the process's spec. Everything else is sent over its control socket, so
// that neither an agent restart nor a new upstream restarts it.
package balancer

import (
	"context"
	"net"
	"strconv"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/kubeprism"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const (
	loopback     = "127.0.0.1"
	statusPeriod = 5 * time.Second

	program                   = paths.KubePrism + "/" + render.KubePrismService
	control kubeprism.Control = paths.KubePrism + "/control.sock"
)

var (
	apiServers    = resources.Endpoints.ID(k8s.ControlPlaneAPIServerEndpointsID)
	serviceSpec   = resources.ServiceSpecs.ID(render.KubePrismService)
	serviceStatus = resources.ServiceStatuses.ID(render.KubePrismService)
)

// Run is the main function of the KubePrism process.
func Run(ctx context.Context, address string) error {
	return kubeprism.Run(ctx, address, string(control))
}

// Probe passes if KubePrism answers on its control socket.
func Probe(ctx context.Context) error { return control.Ping(ctx) }

// BeforeStart puts the agent's own binary at the path from which KubePrism is started.
func BeforeStart(spec resources.ServiceSpec) error { return kubeprism.PlaceProgram(spec.Program) }

func listenAddress(node *render.Node) string {
	return net.JoinHostPort(loopback, strconv.Itoa(int(node.KubePrismPort)))
}

// Service publishes KubePrism's service spec, which asks for it to run while the config enables it.
func Service() reconcile.Controller {
	return reconcile.Controller{
		Name:    "kubeprism-spec",
		Service: render.KubePrismService,
		Inputs:  resources.NodeAnd(),
		Outputs: []resources.Ref{serviceSpec},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			node := resources.Node(p)
			if node == nil || node.KubePrismPort == 0 {
				serviceSpec.Put(p, resources.ServiceSpec{Want: resources.Absent})
				return kubeprism.RemoveProgram(program)
			}
			serviceSpec.Put(p, resources.ServiceSpec{
				Want: resources.Run, Program: program, Args: []string{render.KubePrismService, listenAddress(node)},
			})
			return nil
		},
	}
}

// Upstreams keeps the running process's settings current, and publishes its status.
func Upstreams() reconcile.Controller {
	var poll reconcile.Poller
	return reconcile.Controller{
		Name:    "kubeprism-upstreams",
		Inputs:  resources.NodeAnd(apiServers, serviceStatus, resources.PauseRequested, resources.ControlPlaneMembers, resources.KubeAccess, resources.APIServerStatus),
		Outputs: []resources.Ref{resources.KubePrismConfig, resources.KubePrismStatus},
		Reconcile: func(ctx context.Context, p *reconcile.Pass) error {
			node := resources.Node(p)
			if node == nil || node.KubePrismPort == 0 {
				return nil
			}
			wanted := settings(p, node)
			resources.KubePrismConfig.Put(p, k8s.KubePrismConfigSpec{Host: loopback, Port: int(node.KubePrismPort), Endpoints: endpoints(wanted.Upstreams)})

			var status kubeprism.Status
			// An unhealthy process is reported by its supervisor, and needs no second error here.
			if serviceStatus.Get(p).IsHealthy() {
				var err error
				status, err = control.Configure(ctx, wanted)
				if p.Unfinished(err); status.Ready {
					poll.Reset()
					p.After(statusPeriod)
				} else {
					p.After(poll.Next())
				}
			}
			resources.KubePrismStatus.Put(p, k8s.KubePrismStatusesSpec{Host: listenAddress(node), Healthy: status.Ready})
			return nil
		},
	}
}

func settings(r resources.Reader, node *render.Node) kubeprism.Settings {
	announced, local := apiServers.Get(r), resources.APIServerStatus.Get(r)
	wanted := kubeprism.Settings{
		Upstreams: upstreams(node, announced, resources.ControlPlaneMembers.List(r)),
		Partial:   announced == nil,
		// KubePrism normally keeps a connection waiting until an API server is up. But the kubelet
		// calls the API before it starts a static pod, so on a control plane that would delay the
		// very server that the call is waiting for.
		Refuse: node.ControlPlane != nil && (local == nil || !local.Starting),
	}
	if request := resources.PauseRequested.Get(r); request != nil {
		wanted.Pause = request.Note
	}
	if access := resources.KubeAccess.Get(r); access != nil {
		wanted.Credentials = &kubeprism.Credentials{CAs: access.CAs, Certificate: access.Certificate}
	}
	return wanted
}
