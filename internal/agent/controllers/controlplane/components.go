// Package controlplane renders the static pods of the API server, the controller manager and the
// scheduler (the components), and watches their health.
//
// Rendering has two steps: the config becomes Talos's Config resources, and those become a pod. One
// controller does both for a component, so the version that it annotates the pod with is always
// that of the Config resource that the pod came from. A pod is published only after its files are
// on disk. If they cannot be written, the previous pod stays published.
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
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/agent/rollout"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/fileset"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// component is the controller of one of the three pods.
type component struct {
	name    string
	configs []resources.Ref
	// render writes the component's Config resources and returns its pod and files, or nil if it is
	// disabled.
	render func(*reconcile.Pass, *render.Node) (*render.Component, config.Findings)

	runtime *cri.Client
	disk    *store.Store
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
			Inputs: resources.NodeAnd(resources.EtcdMembership, resources.APIServerStatus, resources.HostPrepared, resources.EtcdSaved,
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
	rendered.SetConfigVersion(resources.APIServerConfig.Version(p))
	return &rendered, findings
}

func controllerManager(p *reconcile.Pass, node *render.Node) (*render.Component, config.Findings) {
	spec := node.ControllerManagerConfig()
	if resources.ControllerManagerConfig.Put(p, spec); !spec.Enabled {
		return nil, nil
	}
	rendered, findings := render.ControllerManager(spec, node.Secrets(), leaseTimes(p))
	rendered.SetConfigVersion(resources.ControllerManagerConfig.Version(p))
	return &rendered, findings
}

func scheduler(p *reconcile.Pass, node *render.Node) (*render.Component, config.Findings) {
	spec := node.SchedulerConfig()
	if resources.SchedulerConfig.Put(p, spec); !spec.Enabled {
		return nil, nil
	}
	rendered, findings := render.Scheduler(spec, node.Secrets(), leaseTimes(p))
	rendered.SetConfigVersion(resources.SchedulerConfig.Version(p))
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
	if rendered == nil {
		c.publish(p, nil)
		p.Unfinished(c.remove(p))
		return nil
	}

	membership, server := resources.EtcdMembership.Get(p), resources.APIServerStatus.Get(p)
	if membership == nil || server == nil || resources.HostPrepared.Get(p) == nil {
		return reconcile.Waiting("the state of the host, of etcd and of the API server")
	}
	err := c.writeFiles(p, rendered, findings)
	if saved := resources.EtcdSaved.Get(p); err == nil && c.name == k8s.APIServerID && (saved == nil || saved.APIServer != node.ControlPlane.APIServer.Image) {
		err = reconcile.Waiting("the snapshot before an upgrade")
	}
	p.Unfinished(err)

	var pod *corev1.Pod
	switch wait := c.startCondition(*membership, *server); {
	case wait != nil:
		p.Unfinished(wait)
	case err == nil:
		if pod, err = c.choose(p, rendered.Pod, node.Name()); err != nil {
			return err
		}
		p.Unfinished(c.history.add(pod))
		if resources.OtherConfigsInUse.Get(p) == nil {
			p.Unfinished(c.pruneFiles(pod))
		}
	case c.hasRun():
		pod = withUserOf(rendered.Pod, c.history.last, node.Name())
	case server.HasServed:
		// The pod is running although none is stored. Publishing no pod would stop it.
		return err
	}
	c.publish(p, pod)
	return nil
}

func (c *component) hasRun() bool { return c.history.last != nil }

// specAnnotation has a hash of the pod, so that a running sandbox shows which version of the pod it
// belongs to.
const specAnnotation = "thole.dev/spec-hash"

// choose returns the pod to run. That is the rendered one, unless Thole's first release rolled this
// component back and its stored pod is still in use; that pod then gets the current secrets
// version.
func (c *component) choose(p *reconcile.Pass, rendered *corev1.Pod, nodeName string) (*corev1.Pod, error) {
	legacy, err := rollout.LegacySpec[corev1.Pod](p, c.disk, c.name)
	if legacy != nil {
		metav1.SetMetaDataAnnotation(&legacy.ObjectMeta, constants.AnnotationStaticPodSecretsVersion, rendered.Annotations[constants.AnnotationStaticPodSecretsVersion])
		return withUserOf(rendered, legacy, nodeName), nil
	}
	identify(rendered, nodeName)
	return rendered, err
}

// withUserOf returns a stored pod that runs as the rendered one does. They differ once the
// component's files have been given to another user.
func withUserOf(rendered, stored *corev1.Pod, nodeName string) *corev1.Pod {
	if equality.Semantic.DeepEqual(stored.Spec.SecurityContext, rendered.Spec.SecurityContext) {
		return stored
	}
	pod := stored.DeepCopy()
	pod.Spec.SecurityContext = rendered.Spec.SecurityContext
	identify(pod, nodeName)
	return pod
}

// identify gives a pod its specAnnotation and its UID, which depend only on the pod and the node.
//
// Without a UID the kubelet derives one from its own Go types, which differ between minor versions.
// After an upgrade from 1.33.4 to 1.34.3 it would start a second pod on the same ports, and kill the
// first with requests in flight.
func identify(pod *corev1.Pod, nodeName string) {
	text, _ := json.Marshal(pod) // Kubernetes's types always encode.
	hash := sha256.Sum256(append(text, nodeName...))
	pod.Annotations[specAnnotation] = fmt.Sprintf("%.8x", hash)
	pod.UID = types.UID(fmt.Sprintf("%.16x", hash))
}

// remove stops a disabled component's pod and deletes its files. It does not leave the stop to the
// kubelet: after a restart, a kubelet stops no pod until it reaches an API server, and this pod may
// have been the last one.
func (c *component) remove(p *reconcile.Pass) error {
	// With no config the node is being reset, and the reset has stopped all pods.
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

// startCondition returns a Waiting error while the pod could only crash, because after a crash the
// kubelet backs off for ten seconds or more. Once met, the conditions stay met even if etcd or the
// API server goes down.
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
	due, err := fileset.Write(rendered.Files, time.Now())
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

// publish writes or removes the pod, and only then marks the component as decided, so that the
// static pod server never sees the mark with a stale pod.
func (c *component) publish(p *reconcile.Pass, pod *corev1.Pod) {
	if output := resources.StaticPods.ID(c.name); pod != nil {
		output.Put(p, k8s.StaticPodSpec{Pod: render.ToObject(pod)})
	} else {
		output.Remove(p)
	}
	resources.PodDecided(c.name).Put(p, resources.Milestone{})
}
