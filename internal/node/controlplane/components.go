// Package controlplane turns the config into the three pods of the control plane.
//
// One controller takes a component through both steps of rendering, so the
// version that it stamps on the pod is that of the Config resource it came from.
// A pod is published only after its files are on disk. When that fails, the last
// pod that did not stays.
package controlplane

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	corev1 "k8s.io/api/core/v1"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/reconcile"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/rollout"
	"github.com/tholepin/thole/internal/store"
)

// component is what differs between the three controllers.
type component struct {
	name    string
	configs []resources.Ref
	// render puts the Config resources, and returns nil for a disabled component.
	render func(*reconcile.Pass, *render.Node) (*render.Component, config.Findings)

	runtime *cri.Client
	guard   *rollout.Guard[corev1.Pod]
	early   headStart
	// trialID is the pod that was last rendered, and unwellSince when it was last healthy, or new.
	trialID     string
	unwellSince time.Time
}

// Components returns the controllers of the three pods.
func Components(disk *store.Store, runtime *cri.Client) []reconcile.Controller {
	var controllers []reconcile.Controller
	for _, c := range []*component{
		{name: k8s.APIServerID, render: apiServer, configs: []resources.Ref{
			resources.APIServerConfig, resources.AdmissionControlConfig, resources.AuditPolicyConfig, resources.AuthorizationConfig,
		}},
		{name: k8s.ControllerManagerID, render: controllerManager, configs: []resources.Ref{resources.ControllerManagerConfig}},
		{name: k8s.SchedulerID, render: scheduler, configs: []resources.Ref{resources.SchedulerConfig}},
	} {
		c.runtime, c.guard = runtime, rollout.New[corev1.Pod](disk, c.name)
		controllers = append(controllers, reconcile.Controller{
			Name: c.name,
			Inputs: resources.NodeAnd(resources.EtcdMembership, resources.APIServerStatus, resources.HostPrepared, resources.KubeAccess, resources.EtcdSaved,
				resources.ServiceStatuses.ID(render.EtcdService), resources.ServiceStatuses.ID(render.KubeletService)),
			Outputs:   append(c.configs, resources.StaticPods, resources.Diagnostics, resources.PodDecided(c.name)),
			Reconcile: c.reconcile,
		})
	}
	return controllers
}

func apiServer(p *reconcile.Pass, node *render.Node) (*render.Component, config.Findings) {
	configs := node.APIServerConfigs()
	resources.APIServerConfig.Put(p, configs.Server)
	resources.AdmissionControlConfig.Put(p, configs.Admission)
	resources.AuditPolicyConfig.Put(p, configs.Audit)
	resources.AuthorizationConfig.Put(p, configs.Authorization)
	rendered, findings := render.APIServer(configs, node.Secrets())
	rendered.Stamp(resources.APIServerConfig.Version(p))
	return &rendered, findings
}

func controllerManager(p *reconcile.Pass, node *render.Node) (*render.Component, config.Findings) {
	spec := node.ControllerManagerConfig()
	if resources.ControllerManagerConfig.Put(p, spec); !spec.Enabled {
		return nil, nil
	}
	rendered, findings := render.ControllerManager(spec, node.Secrets(), leaseTimes(p))
	rendered.Stamp(resources.ControllerManagerConfig.Version(p))
	return &rendered, findings
}

func scheduler(p *reconcile.Pass, node *render.Node) (*render.Component, config.Findings) {
	spec := node.SchedulerConfig()
	if resources.SchedulerConfig.Put(p, spec); !spec.Enabled {
		return nil, nil
	}
	rendered, findings := render.Scheduler(spec, node.Secrets(), leaseTimes(p))
	rendered.Stamp(resources.SchedulerConfig.Version(p))
	return &rendered, findings
}

func (c *component) reconcile(ctx context.Context, p *reconcile.Pass) error {
	var (
		rendered *render.Component
		findings config.Findings
	)
	node := resources.ControlPlane(p)
	if node != nil {
		rendered, findings = c.render(p, node)
	}
	membership, server := resources.EtcdMembership.Get(p), resources.APIServerStatus.Get(p)
	if c.early.goesOn(p, rendered != nil && server != nil && !server.HasServed) {
		// To write the files would be to wait for the hold.
		return reconcile.Waiting("the API server")
	}
	if rendered == nil {
		c.publish(p, nil)
		p.Unfinished(c.remove(p))
		return nil
	}

	if membership == nil || server == nil || resources.HostPrepared.Get(p) == nil {
		return reconcile.Waiting("the state of the host, of etcd and of the API server")
	}
	err := c.writeFiles(p, rendered, findings)
	if saved := resources.EtcdSaved.Get(p); err == nil && c.name == k8s.APIServerID && (saved == nil || saved.APIServer != node.ControlPlane.APIServer.Image) {
		err = reconcile.Waiting("the snapshot before an upgrade")
	}
	p.Unfinished(err)

	var pod *corev1.Pod
	wait := c.startCondition(*membership, *server)
	switch {
	case wait == nil && c.name == k8s.APIServerID && !c.hasRun() && hasJoined(*membership):
		wait = awaitFounder(p, node, *membership)
	case err == nil && c.wantsHeadStart(*membership, *server) && c.early.begin(p, render.ComponentKubeconfig(c.name), headStartLimit):
		wait = nil
	}
	if wait != nil {
		p.Unfinished(wait)
	} else if err == nil {
		pod = c.choose(ctx, p, node, rendered)
		p.Unfinished(c.pruneFiles(rendered.Pod))
	} else if last, _ := c.guard.InUse(); len(last) > 0 {
		pod = &last[0]
	}
	c.publish(p, pod)
	return nil
}

func (c *component) hasRun() bool {
	ran, _ := c.guard.InUse() // Choosing the pod reports it.
	return len(ran) > 0
}

// remove stops the pod itself, as a kubelet that has just restarted stops none
// until it reaches an API server, and this may have been the last.
func (c *component) remove(p *reconcile.Pass) error {
	// Without a config, a reset has stopped all pods.
	if last, _ := c.guard.InUse(); len(last) > 0 && resources.Model.Get(p) != nil {
		stopped, err := p.Go(reconcile.Task{Name: "stop", Work: func(ctx context.Context, _ func()) error {
			return c.runtime.StopPods(ctx, render.ComponentSelector(c.name), stopGrace, false)
		}})
		if err := reconcile.Until(stopped, err, c.name+" to stop"); err != nil {
			return err
		}
	}
	return errors.Join(c.guard.Forget(), os.RemoveAll(render.ComponentDir(c.name)))
}

const stopGrace = 10 * time.Second

// startCondition holds a pod back while it could only crash, because the kubelet
// would then wait ten seconds or more before it tried again. Neither condition
// is lost again when etcd or the API server is merely down.
func (c *component) startCondition(membership resources.Membership, server resources.APIServerHealth) error {
	switch {
	case !membership.Voting:
		return reconcile.Waiting("this node to be a voting member of etcd")
	case c.name != k8s.APIServerID && !server.HasServed:
		return reconcile.Waiting("the API server")
	default:
		return nil
	}
}

func (c *component) writeFiles(p *reconcile.Pass, rendered *render.Component, findings config.Findings) error {
	if err := errors.Join(findings.Err(), p.Err()); err != nil {
		return err
	}
	due, err := rendered.Files.Write(time.Now())
	if err == nil {
		p.At(due)
	}
	return err
}

// pruneFiles removes the configuration of pods that can never run again.
func (c *component) pruneFiles(wanted *corev1.Pod) error {
	inUse, err := c.guard.InUse()
	if err != nil {
		return err
	}
	dirs := mounted(wanted)
	for _, pod := range inUse {
		dirs = append(dirs, mounted(&pod)...)
	}
	root := render.ComponentDir(c.name)
	return files.Prune(root, func(name string) bool { return slices.Contains(dirs, filepath.Join(root, name)) })
}

func mounted(pod *corev1.Pod) []string {
	var dirs []string
	for _, volume := range pod.Spec.Volumes {
		dirs = append(dirs, volume.HostPath.Path)
	}
	return dirs
}

// publish settles the pod, or its absence, before it says that it has.
func (c *component) publish(p *reconcile.Pass, pod *corev1.Pod) {
	if output := resources.StaticPods.ID(c.name); pod != nil {
		output.Put(p, k8s.StaticPodSpec{Pod: render.ToObject(pod)})
	} else {
		output.Remove(p)
	}
	resources.PodDecided(c.name).Put(p, resources.Milestone{})
}
