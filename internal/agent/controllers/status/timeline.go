package status

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const (
	// Containers are polled every containerPoll, until settleTime after the last step.
	containerPoll = 500 * time.Millisecond
	settleTime    = 15 * time.Second
	maxMoments    = 99
)

// Timeline publishes the time of each step of the node's start.
func Timeline(containers *cri.Client) reconcile.Controller {
	started := time.Now()
	moments := []resources.Moment{{Time: started, Step: "agent started"}}
	note := func(step string, at time.Time) {
		if len(moments) < maxMoments && !slices.ContainsFunc(moments, func(known resources.Moment) bool { return known.Step == step }) {
			moments = append(moments, resources.Moment{Time: at, Step: step})
		}
	}
	return reconcile.Controller{
		Name: "timeline",
		Inputs: resources.NodeAnd(resources.ServiceStatuses, resources.BundleTried, resources.EtcdMembership,
			resources.APIServerStatus, resources.NodeStatuses),
		Outputs: []resources.Ref{resources.Moments},
		Reconcile: func(ctx context.Context, p *reconcile.Pass) error {
			for _, step := range stepsDone(p) {
				note(step, time.Now())
			}
			if time.Since(moments[len(moments)-1].Time) < settleTime {
				p.After(containerPoll)
				for _, moment := range containersCreated(systemPods(ctx, containers), started) {
					note(moment.Step, moment.Time)
				}
			}
			slices.SortStableFunc(moments, func(a, b resources.Moment) int { return a.Time.Compare(b.Time) })
			for i, moment := range moments {
				resources.Moments.ID(fmt.Sprintf("%02d", i+1)).Put(p, moment)
			}
			return nil
		},
	}
}

func stepsDone(r resources.Reader) []string {
	var steps []string
	done := func(step string, is bool) {
		if is {
			steps = append(steps, step)
		}
	}
	node, bundle := resources.Node(r), resources.BundleTried.Get(r)
	done("config loaded", node != nil)
	membership := resources.EtcdMembership.Get(r)
	done("etcd founded or joined", membership != nil && membership.Origin != nil)
	for _, id := range []string{render.ContainerdService, render.EtcdService, render.KubeletService} {
		service := resources.ServiceStatuses.ID(id).Get(r)
		done(id+" started", service != nil && service.State == resources.Running)
		done(id+" healthy", service.IsHealthy())
	}
	done("images imported", bundle != nil && bundle.Note != "")
	server := resources.APIServerStatus.Get(r)
	done("API server ready", server != nil && server.Ready)
	if node != nil {
		own := resources.NodeStatuses.ID(node.Name()).Get(r)
		done("Node registered", own != nil)
		done("Node has its pod subnet", own != nil && len(own.PodCIDRs) > 0)
		done("Node Ready", own != nil && own.NodeReady)
	}
	return steps
}

func systemPods(ctx context.Context, containers *cri.Client) []cri.Pod {
	ctx, cancel := context.WithTimeout(ctx, containerPoll)
	defer cancel()
	pods, _ := containers.Pods(ctx, map[string]string{"io.kubernetes.pod.namespace": metav1.NamespaceSystem}) // containerd's supervisor reports its failures.
	return pods
}

// containersCreated leaves out containers from before since, which an earlier agent started.
func containersCreated(pods []cri.Pod, since time.Time) []resources.Moment {
	var moments []resources.Moment
	for _, pod := range pods {
		for _, container := range pod.Containers {
			if created := time.Unix(0, container.CreatedAt); created.After(since) {
				moments = append(moments, resources.Moment{Time: created, Step: container.GetMetadata().GetName() + " container created"})
			}
		}
	}
	return moments
}
