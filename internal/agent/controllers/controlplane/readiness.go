package controlplane

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/probe"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const (
	readyPeriod  = 5 * time.Second
	servedMarker = paths.Boot + "/api-server-has-served"
)

// Readiness watches the node's own API server.
func Readiness(containers *cri.Client) reconcile.Controller {
	var (
		poll  reconcile.Poller
		check readyCheck
	)
	pod := resources.StaticPods.ID(k8s.APIServerID)
	return reconcile.Controller{
		Name:    "api-server-readiness",
		Service: render.KubeletService,
		Inputs:  resources.NodeAnd(resources.KubeAccess, pod),
		Outputs: []resources.Ref{resources.APIServerStatus},
		Reconcile: func(ctx context.Context, p *reconcile.Pass) error {
			node, access := resources.ControlPlane(p), resources.KubeAccess.Get(p)
			if node == nil {
				return files.Remove(servedMarker)
			}
			health := resources.APIServerHealth{HasServed: files.Exists(servedMarker)}
			previous := resources.APIServerStatus.Get(p)
			if previous == nil {
				// Publish a status at once: the pods' controllers wait for one, and the first check
				// can be slow.
				resources.APIServerStatus.Put(p, health)
			}

			if access != nil && pod.Get(p) != nil {
				err := check.run(ctx, node.LocalAPIServer(), *access)
				health.Answers = err == nil || errors.As(err, new(probe.StatusError))
				if health.Ready = err == nil; health.Ready {
					poll.Reset()
					p.After(readyPeriod)
					health.HasServed, health.Since = true, time.Now()
					p.Unfinished(files.Write(servedMarker, nil, files.Private))
				} else {
					p.After(poll.Next())
					p.Unfinished(notReady(err))
					health.Starting = !health.HasServed && (health.Answers || isRunning(ctx, containers, node))
				}
			}
			if health.Ready && previous != nil && previous.Ready {
				health.Since = previous.Since
			}
			resources.APIServerStatus.Put(p, health)
			return nil
		},
	}
}

func isRunning(ctx context.Context, containers *cri.Client, node *render.Node) bool {
	run, err := containers.Latest(ctx, metav1.NamespaceSystem, k8s.APIServerID+"-"+node.Name())
	return err == nil && run.Running
}

// readyCheck polls an API server's /readyz. It reuses its connection, because a TLS handshake costs
// both ends more than the request.
type readyCheck struct {
	access   resources.Access
	endpoint *probe.Endpoint
}

func (c *readyCheck) run(ctx context.Context, server string, access resources.Access) error {
	if access.Server = server; c.endpoint == nil || c.access != access {
		security, err := kube.TLS(access)
		if err != nil {
			return err
		}
		c.close()
		c.access, c.endpoint = access, probe.NewEndpoint(server+"/readyz", security)
	}
	return c.endpoint.Check(ctx)
}

func (c *readyCheck) close() {
	if c.endpoint != nil {
		c.endpoint.Close()
	}
}

func notReady(cause error) error {
	if errors.Is(cause, syscall.ECONNREFUSED) {
		return reconcile.Waiting("the kubelet to start the API server")
	}
	return reconcile.Waiting("the API server to be ready (%v)", cause)
}

// Crashes publishes a Diagnostic with the cause when a control plane pod has crashed.
func Crashes(containers *cri.Client) reconcile.Controller {
	return reconcile.Controller{
		Name:    "control-plane-crashes",
		Inputs:  resources.NodeAnd(resources.APIServerStatus, resources.StaticPods),
		Outputs: []resources.Ref{resources.Diagnostics},
		Reconcile: func(ctx context.Context, p *reconcile.Pass) error {
			node, server := resources.ControlPlane(p), resources.APIServerStatus.Get(p)
			if node == nil || server == nil {
				return nil
			}
			p.After(2 * readyPeriod)
			// While the API server is down, a crash of the other two is only a consequence.
			suspects := node.EnabledComponents()[1:]
			if !server.Ready {
				suspects = []string{k8s.APIServerID}
				p.After(time.Second)
			}
			for _, name := range suspects {
				run, _ := containers.Latest(ctx, metav1.NamespaceSystem, name+"-"+node.Name()) // containerd's supervisor reports its failures.
				if run.Crash == nil || run.Running || resources.StaticPods.ID(name).Get(p) == nil {
					continue
				}
				p.After(time.Second)
				crash := fmt.Errorf("%s has crashed with status %d: %s", name, run.Crash.ExitCode, run.Crash.Cause)
				p.Unfinished(crash)
				resources.Diagnostics.ID(name+"-crashed").Put(p, runtime.DiagnosticSpec{
					Message: crash.Error(),
					Details: []string{fmt.Sprintf("see 'talosctl logs -k kube-system/%s-%s:%[1]s'", name, node.Name())},
				})
			}
			return nil
		},
	}
}
