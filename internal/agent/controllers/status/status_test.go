package status

import (
	"errors"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

var ownNode = resources.NodeStatuses.ID("node-1")

func runServices(env *reconciletest.Env, health error, ids ...string) {
	for _, id := range ids {
		resources.PutService(env, id, resources.ServiceStatus{}.With(resources.Running, "Started", time.Now()).WithHealth(health, time.Now()))
	}
}

func runPods(env *reconciletest.Env, ready corev1.ConditionStatus, names ...string) {
	status := render.ToObject(corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}})
	for _, name := range names {
		resources.StaticPodStatuses.ID("kube-system/"+name+"-node-1").Put(env, k8s.StaticPodStatusSpec{PodStatus: status})
	}
}

func startOn(t *testing.T, typ machine.Type, patches ...string) *reconciletest.Env {
	env := reconciletest.New(t)
	env.SetNode(testconfig.Node(t, typ, patches...))
	env.Start(Controller())
	return env
}

// expect waits for a MachineStatus. Each unmet condition is given as "name: reason".
func expect(env *reconciletest.Env, stage runtime.MachineStage, ready bool, unmet ...string) {
	env.Eventually(func(t *assert.CollectT) {
		status := resources.MachineStatus.Get(env)
		require.NotNil(t, status)
		var got []string
		for _, condition := range status.Status.UnmetConditions {
			got = append(got, condition.Name+": "+condition.Reason)
		}
		assert.Equal(t, stage, status.Stage)
		assert.Equal(t, ready, status.Status.Ready)
		assert.Equal(t, unmet, got)
	})
}

func TestNodeWithNoConfigIsReadyInMaintenance(t *testing.T) {
	env := reconciletest.New(t)
	env.Start(Controller())
	expect(env, runtime.MachineStageMaintenance, true)
	assert.True(t, resources.ServiceStatuses.ID("machined").Get(env).IsHealthy())
}

func TestControlPlaneSaysWhatItStillLacks(t *testing.T) {
	const nodeUnready = "nodeReady: Node node-1 is not ready"
	env := startOn(t, machine.TypeControlPlane)
	expect(env, runtime.MachineStageBooting, false, "services: not healthy: apid, containerd, kubelet, etcd, trustd",
		"staticPods: not ready: kube-apiserver, kube-controller-manager, kube-scheduler", nodeUnready)

	runServices(env, nil, "apid", "containerd", "kubelet", "etcd", "trustd")
	runPods(env, corev1.ConditionTrue, "kube-apiserver", "kube-scheduler")
	ownNode.Put(env, k8s.NodeStatusSpec{})
	runPods(env, corev1.ConditionFalse, "kube-controller-manager")
	expect(env, runtime.MachineStageRunning, false, "staticPods: not ready: kube-controller-manager", nodeUnready)

	runPods(env, corev1.ConditionTrue, "kube-controller-manager")
	ownNode.Put(env, k8s.NodeStatusSpec{NodeReady: true})
	expect(env, runtime.MachineStageRunning, true)
}

func TestWorkerWhoseServiceFailsIsUnreadyButNotBootingAgain(t *testing.T) {
	env := startOn(t, machine.TypeWorker)
	runServices(env, nil, "apid", "containerd", "kubelet")
	ownNode.Put(env, k8s.NodeStatusSpec{NodeReady: true})
	expect(env, runtime.MachineStageRunning, true)

	runServices(env, errors.New("refused"), "kubelet")
	expect(env, runtime.MachineStageRunning, false, "services: not healthy: kubelet")
}

func TestWhatTheConfigTurnsOffIsNotAwaited(t *testing.T) {
	env := startOn(t, machine.TypeControlPlane, `machine: {kubelet: {skipNodeRegistration: true}, controlPlane: {scheduler: {disabled: true}}}`)
	runServices(env, nil, "apid", "containerd", "kubelet", "etcd", "trustd")
	runPods(env, corev1.ConditionTrue, "kube-apiserver", "kube-controller-manager")
	expect(env, runtime.MachineStageRunning, true)
}

func TestLifecycleActionSetsTheStageAndShowsTheDrain(t *testing.T) {
	env := startOn(t, machine.TypeWorker)
	for action, stage := range map[resources.Action]runtime.MachineStage{
		resources.Reboot: runtime.MachineStageRebooting, resources.Shutdown: runtime.MachineStageShuttingDown, resources.Reset: runtime.MachineStageResetting,
	} {
		resources.Intent.Put(env, resources.Lifecycle{Action: action})
		expect(env, stage, false)
	}

	resources.Intent.Put(env, resources.Lifecycle{Action: resources.Reset})
	resources.Model.Remove(env)
	resources.Drain.Put(env, resources.DrainStatus{Reason: "2 pods are left"})
	expect(env, runtime.MachineStageResetting, false, "drain: 2 pods are left")
}
