// Package status summarises the node: its stage and readiness as Talos's MachineStatus, and the
// time of each step of its start.
//
// It only reports on the other controllers' resources, and changes nothing on the host.
package status

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	corev1 "k8s.io/api/core/v1"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// Controller publishes the MachineStatus, and a service status for the agent itself.
func Controller() reconcile.Controller {
	agent := resources.ServiceStatus{}.With(resources.Running, "Started", time.Now()).WithHealth(nil, time.Now())
	return reconcile.Controller{
		Name:    "machine-status",
		Inputs:  resources.NodeAnd(resources.Intent, resources.Release, resources.Drain, resources.Services, resources.StaticPodStatuses, resources.NodeStatuses),
		Outputs: resources.ServiceOutputs(resources.AgentService, resources.MachineStatus),
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			resources.PutService(p, resources.AgentService, agent)
			resources.MachineStatus.Put(p, summarize(p))
			return nil
		},
	}
}

var stages = map[resources.Action]runtime.MachineStage{
	resources.Reboot:   runtime.MachineStageRebooting,
	resources.Shutdown: runtime.MachineStageShuttingDown,
	resources.Reset:    runtime.MachineStageResetting,
}

func summarize(r resources.Reader) runtime.MachineStatusSpec {
	if intent := resources.Intent.Get(r); intent != nil {
		return runtime.MachineStatusSpec{Stage: stages[intent.Action], Status: runtime.MachineStatusStatus{UnmetConditions: drainProgress(r)}}
	}
	if release := resources.Release.Get(r); release.Upgrading() {
		return runtime.MachineStatusSpec{Stage: runtime.MachineStageUpgrading, Status: runtime.MachineStatusStatus{
			UnmetConditions: []runtime.UnmetCondition{{Name: "upgrade", Reason: "waiting for " + release.Waiting()}},
		}}
	}
	node := resources.Node(r)
	if node == nil {
		return runtime.MachineStatusSpec{Stage: runtime.MachineStageMaintenance, Status: runtime.MachineStatusStatus{Ready: true}}
	}

	status := runtime.MachineStatusSpec{Stage: runtime.MachineStageBooting}
	unmet := func(name, format string, args ...any) {
		status.Status.UnmetConditions = append(status.Status.UnmetConditions, runtime.UnmetCondition{Name: name, Reason: fmt.Sprintf(format, args...)})
	}

	down := unhealthyServices(r, node)
	if len(down) > 0 {
		unmet("services", "not healthy: %s", strings.Join(down, ", "))
	}
	// A node that has booted does not go back to booting when a service fails.
	if previous := resources.MachineStatus.Get(r); len(down) == 0 || previous != nil && previous.Stage == runtime.MachineStageRunning {
		status.Stage = runtime.MachineStageRunning
	}
	if pods := unreadyComponents(r, node); len(pods) > 0 {
		unmet("staticPods", "not ready: %s", strings.Join(pods, ", "))
	}
	if own := resources.NodeStatuses.ID(node.Name()).Get(r); !node.Kubelet.SkipRegistration && (own == nil || !own.NodeReady) {
		unmet("nodeReady", "Node %s is not ready", node.Name())
	}
	status.Status.Ready = len(status.Status.UnmetConditions) == 0
	return status
}

// drainProgress returns a drain's progress as an unmet condition, because talosctl prints those
// while it waits for a reset or shutdown.
func drainProgress(r resources.Reader) []runtime.UnmetCondition {
	if drain := resources.Drain.Get(r); drain != nil {
		return []runtime.UnmetCondition{{Name: "drain", Reason: drain.Reason}}
	}
	return nil
}

func unhealthyServices(r resources.Reader, node *render.Node) []string {
	// In Talos's terms, apid is the API server of a node, and trustd signs workers' certificates.
	needed := []string{"apid", render.ContainerdService, render.KubeletService}
	if node.ControlPlane != nil {
		needed = append(needed, render.EtcdService, "trustd")
	}
	var down []string
	for _, id := range needed {
		if service := resources.Services.ID(id).Get(r); service == nil || !service.Healthy {
			down = append(down, id)
		}
	}
	return down
}

func unreadyComponents(r resources.Reader, node *render.Node) []string {
	var unready []string
	for _, name := range node.EnabledComponents() {
		var pod corev1.Pod
		if status := resources.StaticPodStatuses.ID("kube-system/" + name + "-" + node.Name()).Get(r); status != nil {
			_ = render.Decode(status.PodStatus, &pod.Status) // It was encoded from this type, so it decodes.
		}
		if !kube.PodReady(&pod) {
			unready = append(unready, name)
		}
	}
	return unready
}
