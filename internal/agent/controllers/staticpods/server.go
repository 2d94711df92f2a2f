// Package staticpods gives the node's static pods to the kubelet.
//
// The three control plane pods are served as one list over HTTP on loopback. The kubelet stops
// every pod that the list omits, and keeps them all when it gets an error, so the server answers
// 500 until each of the three is decided (published, or known to be absent).
//
// The pods in the config's machine.pods are written as one file each. One invalid pod makes the
// kubelet refuse a whole list, and only the kubelet knows all of its rules; files it validates one
// by one.
//
// The kubelet runs whatever is served at its URL, and cannot authenticate the server. So it is
// given the URL only once a PortGuard ensures that only the agent can answer there.
package staticpods

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/nft"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

func listen(ctx context.Context, address netip.AddrPort) (net.Listener, error) {
	return nft.ListenReserved(ctx, address)
}

type server struct {
	Endpoint
	guard      PortGuard
	feed       *feed
	versionLog versionLog

	runtime   Runtime
	handovers map[string]*handover
	// restarted is when the kubelet was last asked to restart.
	restarted time.Time
}

// Server serves the control plane's pods.
func Server(endpoint Endpoint, runtime Runtime, guard PortGuard) reconcile.Controller {
	s := &server{Endpoint: endpoint, guard: guard, feed: newFeed(endpoint.Token), runtime: runtime, handovers: map[string]*handover{}}
	inputs := []resources.Ref{resources.Model, resources.StaticPods}
	for _, name := range render.Components {
		inputs = append(inputs, resources.PodDecided(name))
	}
	inputs = append(inputs, etcdStatus, resources.EtcdMembership)
	outputs := []resources.Ref{resources.StaticPodServerStatus, resources.PodHandoverRestart}
	return reconcile.Controller{Name: "static-pod-server", Inputs: inputs, Outputs: outputs, Reconcile: s.reconcile}
}

func (s *server) reconcile(ctx context.Context, p *reconcile.Pass) error {
	// Run the guard before listening: it matters most when another program has the port and
	// listening fails.
	unguarded := s.guard(p, s.Address)
	serving, err := p.Go(reconcile.Task{Name: "serve", Work: s.serve})
	if err := reconcile.Until(serving, err, "the static pod server's port"); err != nil {
		return err
	}
	if p.Unfinished(unguarded); unguarded == nil {
		resources.StaticPodServerStatus.Put(p, k8s.StaticPodServerStatusSpec{URL: "http://" + s.Address.String() + "/"})
	}

	for _, name := range render.Components {
		if resources.PodDecided(name).Get(p) == nil {
			return reconcile.Waiting("the pod of %s to be decided", name)
		}
	}
	if s.feed.delivered() {
		for _, current := range s.handovers {
			current.markFetched(time.Now())
		}
	}
	items, versions := []config.Object{}, map[string]string{}
	for _, name := range render.Components {
		res, exists := p.Lookup(resources.StaticPods.ID(name).Pointer())
		if !exists {
			delete(s.handovers, name)
			continue
		}
		pod := resources.SpecOf[k8s.StaticPodSpec](res).Pod
		versions[name] = res.Metadata().Version().String()
		if s.versionLog[name] != versions[name] {
			s.beginHandover(ctx, name, pod)
		}
		if s.advanceHandover(ctx, p, name, pod) {
			items = append(items, pod)
		}
	}
	if !s.restarted.IsZero() {
		resources.PodHandoverRestart.Put(p, resources.RestartRequest{ID: s.restarted.String(), Reason: "it is stuck replacing a static pod"})
	}
	list, err := json.Marshal(config.Object{"apiVersion": "v1", "kind": "PodList", "items": items})
	if err != nil {
		return fmt.Errorf("encode the list of static pods: %w", err)
	}
	s.feed.publish(list)
	s.versionLog.log(p.Log, versions)
	return nil
}

func (s *server) serve(ctx context.Context, working func()) error {
	listener, err := listen(ctx, s.Address)
	if err != nil {
		return err
	}
	working()
	return s.feed.serve(ctx, listener)
}
