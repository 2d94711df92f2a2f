package controlplane

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"

	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/probe"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/reconcile"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const (
	readyPeriod = 5 * time.Second
	// servedMark outlasts the agent, and not the boot.
	servedMark = paths.Run + "/api-server-has-served"
)

// Readiness watches the node's own API server.
func Readiness(runtime *cri.Client) reconcile.Controller {
	var poll reconcile.Poller
	pod := resources.StaticPods.ID(k8s.APIServerID)
	return reconcile.Controller{
		Name:    "api-server-readiness",
		Service: render.KubeletService,
		Inputs:  resources.NodeAnd(resources.KubeAccess, pod),
		Outputs: []resources.Ref{resources.APIServerStatus},
		Reconcile: func(ctx context.Context, p *reconcile.Pass) error {
			node := resources.ControlPlane(p)
			if node == nil {
				return files.Remove(servedMark)
			}
			health := resources.APIServerHealth{HasServed: files.Exists(servedMark)}
			defer func() { resources.APIServerStatus.Put(p, health) }()

			access := resources.KubeAccess.Get(p)
			if access == nil || pod.Get(p) == nil {
				return nil
			}
			if err := checkReady(ctx, node.LocalAPIServer(), *access); err != nil {
				p.After(poll.Next())
				p.Unfinished(explain(ctx, runtime, node.Name(), err))
				return nil
			}
			poll.Reset()
			p.After(readyPeriod)
			health = resources.APIServerHealth{Ready: true, HasServed: true}
			p.Unfinished(files.Write(servedMark, nil, files.Private))
			return nil
		},
	}
}

func checkReady(ctx context.Context, server string, access resources.Access) error {
	security, err := kube.TLS(access)
	if err != nil {
		return err
	}
	endpoint := probe.NewEndpoint(server+"/readyz", security)
	defer endpoint.Close()
	return endpoint.Check(ctx)
}

// explain tells an API server that is starting from one that has crashed.
func explain(ctx context.Context, runtime *cri.Client, nodeName string, cause error) error {
	if crash, _ := runtime.LastCrash(ctx, "kube-system", k8s.APIServerID+"-"+nodeName); crash != nil {
		return fmt.Errorf("%s ended with status %d: %s", k8s.APIServerID, crash.ExitCode, crash.Cause)
	}
	if errors.Is(cause, syscall.ECONNREFUSED) {
		return reconcile.Waiting("the kubelet to start the API server")
	}
	return reconcile.Waiting("the API server to be ready (%v)", cause)
}
