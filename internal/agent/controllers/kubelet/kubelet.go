// Package kubelet decides how the kubelet runs, and manages its credentials.
//
// A worker's kubelet requests its first certificate from the cluster, with the bootstrap token. A
// control plane has the CA's key and signs the certificate itself, so that it need not wait for
// components that its own kubelet has yet to start.
package kubelet

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/fileset"
	"github.com/tholepin/thole/internal/host/probe"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

var (
	serviceSpec = resources.ServiceSpecs.ID(render.KubeletService)
	program     = resources.Programs.ID(render.KubeletService)
	containerd  = resources.Services.ID(render.ContainerdService)
)

// Probe returns a check that passes if the kubelet says that it is healthy.
func Probe(r resources.Reader) func(context.Context) error {
	return func(ctx context.Context) error {
		node := resources.Node(r)
		if node == nil {
			return errNoConfig
		}
		health := probe.NewEndpoint("http://"+node.KubeletHealth().String()+"/healthz", nil)
		defer health.Close()
		return health.Check(ctx)
	}
}

var errNoConfig = errors.New("the config is gone")

// Service publishes the kubelet's service spec. token authenticates the kubelet to the static pod
// server.
func Service(token string) reconcile.Controller {
	return reconcile.Controller{
		Name:    "kubelet-spec",
		Service: render.KubeletService,
		Inputs: resources.NodeAnd(program, containerd, resources.StaticPodServerStatus,
			resources.HostPrepared, resources.BundleTried, resources.MachinePodsWritten, resources.EtcdMembership),
		Outputs: []resources.Ref{resources.KubeletConfig, resources.KubeletSpec, serviceSpec},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			node := resources.Node(p)
			if node == nil {
				serviceSpec.Put(p, resources.ServiceSpec{Want: resources.Absent})
				p.Unfinished(os.RemoveAll(paths.KubeletConfig))
				return nil
			}
			if err := cmp.Or(startCondition(p, node), awaitCluster(p, node)); err != nil {
				// Remove the Absent spec: with no spec, the service's status shows this wait.
				if last := serviceSpec.Get(p); last != nil && last.Want == resources.Absent {
					serviceSpec.Remove(p)
				}
				return err
			}

			config := node.KubeletConfig(resources.StaticPodServerStatus.Get(p).URL)
			resources.KubeletConfig.Put(p, config)
			spec, service, findings := render.Kubelet(config, node.KubeletFacts(token))
			if err := findings.Err(); err != nil {
				return err
			}
			run, secrets := resources.RunService(program.Get(p).Path, node.Name(), service)
			if _, err := fileset.Write(secrets, time.Now()); err != nil {
				return err
			}
			p.Unfinished(eachCheckpoint(run, checkpoint.recordIfUnknown))
			resources.KubeletSpec.Put(p, spec)
			serviceSpec.Put(p, run)
			return nil
		},
	}
}

func startCondition(r resources.Reader, node *render.Node) error {
	switch binary, runtime := program.Get(r), containerd.Get(r); {
	case len(node.NodeIPs()) == 0 && len(node.Kubelet.NodeIP) > 0:
		return reconcile.Waiting("an address for the kubelet, in machine.kubelet.nodeIP.validSubnets and the family of the Service subnets; this host has %v", node.Addresses())
	case len(node.NodeIPs()) == 0:
		return reconcile.Waiting("an address for the kubelet, in the family of the Service subnets; this host has %v", node.Addresses())
	case runtime == nil || !runtime.Healthy || resources.BundleTried.Get(r) == nil:
		return reconcile.Waiting("containerd and its images")
	case binary == nil || binary.Image != node.Kubelet.Image:
		return reconcile.Waiting("the kubelet program")
	case resources.HostPrepared.Get(r) == nil:
		return reconcile.Waiting("the host to be prepared")
	case resources.StaticPodServerStatus.Get(r) == nil || resources.MachinePodsWritten.Get(r) == nil:
		return reconcile.Waiting("the static pods")
	default:
		return nil
	}
}
