// Package controlplane turns the config into the three pods of the control plane.
//
// One controller takes a component through both steps of rendering, so the
// version that it stamps on the pod is that of the Config resource it came from.
// A pod is published only after its files are on disk. When that fails, the last
// pod that did not stays.
package controlplane

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/agent/rollout"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// component is what differs between the three controllers.
type component struct {
	name    string
	configs []resources.Ref
	// render puts the Config resources, and returns nil for a disabled component.
	render func(*reconcile.Pass, *render.Node) (*render.Component, config.Findings)

	runtime *cri.Client
	disk    *store.Store
	early   headStart
	history history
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
		c.runtime, c.disk, c.history = runtime, disk, history{disk: disk, entry: store.Entry[corev1.Pod]("pod-" + c.name)}
		controllers = append(controllers, reconcile.Controller{
			Name: c.name,
			Inputs: resources.NodeAnd(resources.EtcdMembership, resources.APIServerStatus, resources.HostPrepared, resources.KubeAccess, resources.EtcdSaved,
				resources.LegacySpecInUse(c.name), resources.OtherConfigsInUse),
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

func (c *component) reconcile(_ context.Context, p *reconcile.Pass) error {
	if err := c.history.load(); err != nil {
		return err
	}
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
	case wait == nil && c.name == k8s.APIServerID && !c.hasRun() && !server.HasServed && hasJoined(*membership):
		wait = awaitFounder(p, node, *membership)
	case err == nil && c.wantsHeadStart(*membership, *server) && c.early.begin(p, render.ComponentKubeconfig(c.name), headStartLimit):
		wait = nil
	}
	switch {
	case wait != nil:
		p.Unfinished(wait)
	case err == nil:
		if pod, err = c.choose(p, rendered.Pod); err != nil {
			return err
		}
		p.Unfinished(c.history.add(pod))
		if resources.OtherConfigsInUse.Get(p) == nil {
			p.Unfinished(c.pruneFiles(pod))
		}
	case c.hasRun():
		pod = c.history.last
	case server.HasServed:
		// The pod runs although there is no record of it. To publish none would stop it.
		return err
	}
	c.publish(p, pod)
	return nil
}

func (c *component) hasRun() bool { return c.history.last != nil }

// specAnnotation differs between pods that would run differently, so that a sandbox shows which one it belongs to.
const specAnnotation = "thole.dev/spec-hash"

// choose returns the rendered pod, or the one to which the first release rolled back, with the current secrets.
func (c *component) choose(p *reconcile.Pass, rendered *corev1.Pod) (*corev1.Pod, error) {
	legacy, err := rollout.LegacySpec[corev1.Pod](p, c.disk, c.name)
	if legacy != nil {
		metav1.SetMetaDataAnnotation(&legacy.ObjectMeta, constants.AnnotationStaticPodSecretsVersion, rendered.Annotations[constants.AnnotationStaticPodSecretsVersion])
		return legacy, nil
	}
	text, _ := json.Marshal(rendered) // Kubernetes's types always encode.
	rendered.Annotations[specAnnotation] = fmt.Sprintf("%.8x", sha256.Sum256(text))
	return rendered, err
}

// remove stops the pod itself, as a kubelet that has just restarted stops none
// until it reaches an API server, and this may have been the last.
func (c *component) remove(p *reconcile.Pass) error {
	// Without a config, a reset has stopped all pods.
	if c.hasRun() && resources.Model.Get(p) != nil {
		stopped, err := p.Go(reconcile.Task{Name: "stop", Work: func(ctx context.Context, _ func()) error {
			return c.runtime.StopPods(ctx, render.ComponentSelector(c.name), stopGrace, false)
		}})
		if err := reconcile.Until(stopped, err, c.name+" to stop"); err != nil {
			return err
		}
	}
	return errors.Join(c.history.forget(), os.RemoveAll(render.ComponentDir(c.name)))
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

// pruneFiles removes the configuration of pods that no longer run.
func (c *component) pruneFiles(current *corev1.Pod) error {
	dirs := mounted(current)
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
