package balancer

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/cluster"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"

	"github.com/tholepin/thole/internal/host/probe"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/reconcile"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const (
	loopback    = "127.0.0.1"
	checkPeriod = 2 * time.Second
)

var apiServers = resources.Endpoints.ID(k8s.ControlPlaneAPIServerEndpointsID)

// Controller runs the balancer while the config has it on.
func Controller() reconcile.Controller {
	upstreams := &pool{}
	return reconcile.Controller{
		Name:    "kubeprism",
		Inputs:  resources.NodeAnd(apiServers, resources.ControlPlaneMembers, resources.KubeAccess, resources.APIServerStatus),
		Outputs: []resources.Ref{resources.KubePrismConfig, resources.KubePrismStatus},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			node := resources.Node(p)
			if node == nil || node.KubePrismPort == 0 {
				return nil
			}
			spec := k8s.KubePrismConfigSpec{Host: loopback, Port: int(node.KubePrismPort), Endpoints: endpoints(node, apiServers.Get(p), resources.ControlPlaneMembers.List(p))}
			resources.KubePrismConfig.Put(p, spec)

			var wanted []upstream
			for _, endpoint := range spec.Endpoints {
				address := net.JoinHostPort(endpoint.Host, strconv.Itoa(int(endpoint.Port)))
				wanted = append(wanted, upstream{address: address, local: address == node.LocalAPIServerAddress().String()})
			}
			local := resources.APIServerStatus.Get(p)
			upstreams.set(slices.Clone(wanted))
			// A kubelet calls the API before it starts a static pod. To hold that call
			// would hold up the very server that it is waiting for.
			upstreams.impatient.Store(node.ControlPlane != nil && (local == nil || !local.Starting))
			if access := resources.KubeAccess.Get(p); access != nil {
				p.Unfinished(upstreams.checkAll(p, wanted, *access))
			}

			address := net.JoinHostPort(loopback, strconv.Itoa(spec.Port))
			listening, err := p.Go(reconcile.Task{Name: "serve", Key: address, Work: func(ctx context.Context, working func()) error {
				listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
				if err != nil {
					return err
				}
				working()
				return upstreams.serve(ctx, listener)
			}})
			p.Unfinished(reconcile.Until(listening, err, "KubePrism's port"))
			resources.KubePrismStatus.Put(p, k8s.KubePrismStatusesSpec{Host: address, Healthy: listening && upstreams.anyReady()})
			return nil
		},
	}
}

// endpoints lists each API server once.
func endpoints(node *render.Node, announced *k8s.EndpointSpec, members []resources.Item[cluster.MemberSpec]) []k8s.KubePrismEndpoint {
	var all []k8s.KubePrismEndpoint
	add := func(host string, port uint16) {
		if node.ControlPlane != nil && port == node.Cluster.LocalAPIServerPort && slices.Contains(node.Names(), host) {
			host = node.LocalAPIServerAddress().Addr().String()
		}
		endpoint := k8s.KubePrismEndpoint{Host: host, Port: uint32(port)}
		// An endpoint that is the balancer itself would loop.
		self := port == node.KubePrismPort && (host == loopback || host == "localhost")
		if !self && !slices.Contains(all, endpoint) {
			all = append(all, endpoint)
		}
	}
	if node.ControlPlane != nil {
		add(node.LocalAPIServerAddress().Addr().String(), node.Cluster.LocalAPIServerPort)
	}
	add(node.Cluster.Endpoint.Host, node.Cluster.Endpoint.Port)
	discovered := map[netip.Addr]bool{}
	for _, member := range members {
		port := node.Cluster.LocalAPIServerPort
		if told := member.Spec.ControlPlane; told != nil && told.APIServerPort != 0 {
			port = uint16(told.APIServerPort)
		}
		for _, addr := range member.Spec.Addresses {
			discovered[addr] = true
			add(addr.String(), port)
		}
	}
	if announced != nil {
		for _, addr := range announced.Addresses {
			// Kubernetes has one port for all API servers, so it can only be a guess.
			if !discovered[addr] {
				add(addr.String(), node.Cluster.LocalAPIServerPort)
			}
		}
	}
	return all
}

func (p *pool) checkAll(pass *reconcile.Pass, upstreams []upstream, access resources.Access) error {
	security, err := kube.TLS(access)
	if err != nil {
		return err
	}
	for _, target := range upstreams {
		_, _ = pass.Go(reconcile.Task{Name: "check " + target.address, Key: access, Work: func(ctx context.Context, _ func()) error {
			endpoint := probe.NewEndpoint("https://"+target.address+"/readyz", security)
			defer endpoint.Close()
			p.check(ctx, target.address, endpoint.Check, pass.Wake)
			return nil
		}})
	}
	return nil
}

// check keeps what is known of an upstream true, until the context ends.
func (p *pool) check(ctx context.Context, address string, ready func(context.Context) error, changed func()) {
	for failures, was := 0, false; ; {
		err := ready(ctx)
		if ctx.Err() != nil {
			return
		}
		if p.mark(address, err == nil) || was != (err == nil) {
			changed()
		}
		if failures, was = failures+1, err == nil; was {
			failures = 0
		} else if failures >= failedChecks {
			p.evict(address)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(checkPeriod):
		}
	}
}
