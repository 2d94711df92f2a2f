package change

import (
	"errors"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/agent/rollout"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func checkIDs(t *testing.T, typ machine.Type, patches ...string) (ids []string) {
	var claims []string
	slow := false
	for _, one := range (&checker{view: reconciletest.New(t)}).list(testconfig.Node(t, typ, patches...)) {
		assert.True(t, one.needs == "" || slices.Contains(claims, one.needs), "%q needs a check that does not come before it", one.name)
		assert.True(t, one.slow || !slow, "%q comes after a slow check", one.name)
		assert.NotEmpty(t, one.causes, one.name)
		claims, ids, slow = append(claims, one.name), append(ids, one.id()), one.slow
	}
	return ids
}

func TestWhatAConfigTurnsOffOrMovesIsNotRequired(t *testing.T) {
	before := checkIDs(t, machine.TypeControlPlane)
	assert.NotContains(t, checkIDs(t, machine.TypeWorker), etcdServes)
	for patch, dropped := range map[string][]string{
		"cluster: {apiServer: {extraArgs: {v: '2'}}}":                     nil,
		"cluster: {controlPlane: {endpoint: 'https://example.org:6443'}}": {"the cluster's endpoint answers (https://198.51.100.10:6443)"},
		"machine: {controlPlane: {scheduler: {disabled: true}}}":          {"kube-scheduler is healthy", schedulerWorks, "a new pod runs (flannel)"},
		"cluster: {coreDNS: {disabled: true}}":                            {"CoreDNS runs (flannel)"},
	} {
		after := checkIDs(t, machine.TypeControlPlane, patch)
		assert.ElementsMatch(t, dropped, slices.DeleteFunc(slices.Clone(before), func(id string) bool { return slices.Contains(after, id) }), patch)
	}
	checkIDs(t, machine.TypeControlPlane, "machine: {kubelet: {skipNodeRegistration: true}}")
}

func TestGracePeriodOfAFailure(t *testing.T) {
	failed := check{grace: 40 * time.Second, causes: causes{rollout.Etcd}}
	crash := rollout.Failure{Grace: 10 * time.Second, CrashedRun: time.Unix(1, 0)}
	trial := func(part rollout.Part, phase rollout.Phase, attempts int) rollout.Trial {
		return rollout.Trial{Phase: phase, Step: rollout.Step{Change: rollout.Change{Parts: []rollout.Part{part}}, Attempts: attempts}}
	}
	assert.Equal(t, crash, adjustGrace(crash, failed, trial(rollout.Etcd, rollout.Trying, 0), false))
	assert.Equal(t, 20*time.Second, adjustGrace(crash, failed, trial(rollout.Etcd, rollout.Trying, 1), false).Grace, "applied again")
	assert.Equal(t, 40*time.Second, adjustGrace(crash, failed, trial(rollout.Scheduler, rollout.Trying, 0), false).Grace, "an unlikely cause")
	assert.Equal(t, 100*time.Second, adjustGrace(crash, failed, trial(rollout.Etcd, rollout.Trying, 0), true).Grace, "after a boot")
	assert.Equal(t, rollout.Failure{Grace: 80 * time.Second}, adjustGrace(crash, failed, trial(rollout.Etcd, rollout.RolledBack, 0), false))
}

func TestMinorVersionIsFinalOnceItHasServed(t *testing.T) {
	before := testconfig.Node(t, machine.TypeControlPlane, "cluster: {etcd: {image: 'etcd:v3.5.20'}}")
	checks := (&checker{view: reconciletest.New(t)}).list(before)
	etcd := slices.IndexFunc(checks, func(one check) bool { return one.name == etcdServes })
	for image, final := range map[string]bool{"etcd:v3.5.21": false, "etcd:v3.6.1": true} {
		after := testconfig.Node(t, machine.TypeControlPlane, "cluster: {etcd: {image: '"+image+"'}}")
		trial := rollout.Trial{Phase: rollout.Trying, Step: rollout.Step{Change: rollout.Change{Parts: []rollout.Part{rollout.Etcd}}, Before: before.Model, After: after.Model}}
		assert.False(t, hasServed(trial, checks, &checks[etcd]), image)
		assert.Equal(t, final, hasServed(trial, checks, &checks[etcd+1]), image)
	}
}

func TestSpeedOfTheHost(t *testing.T) {
	for loadavg, want := range map[string]float64{"": 1, "9.00 5.00 1.00 3/400 77": 1, "0.10 0.10 0.10 5/400 77": 0.5, "1 1 1 90/400 77": slowest} {
		assert.InDelta(t, want, speedOf(loadavg, 2), 0.001, loadavg)
	}
}

func TestRoomOnANode(t *testing.T) {
	status := corev1.NodeStatus{Allocatable: corev1.ResourceList{"pods": resource.MustParse("5"), "cpu": resource.MustParse("1"), "memory": resource.MustParse("1Gi")}}
	assert.NoError(t, roomOn(status, 4))
	assert.EqualError(t, roomOn(status, 5), "the Node has 5 pods, and room for 5")
	status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeDiskPressure, Status: corev1.ConditionTrue, Message: "full"}}
	assert.EqualError(t, roomOn(status, 0), "the Node has DiskPressure: full")
}

func TestOnlyAPodOfTheNewTemplateCounts(t *testing.T) {
	now := time.Now()
	pod := func(flag string, status corev1.ContainerStatus) corev1.Pod {
		return corev1.Pod{
			Spec:   corev1.PodSpec{Containers: []corev1.Container{{Command: []string{flag}}}},
			Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{status}, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
		}
	}
	runningFor := func(d time.Duration) corev1.ContainerStatus {
		return corev1.ContainerStatus{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(now.Add(-d))}}}
	}
	ended := corev1.ContainerStatus{LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1}}}
	causeOf := func(string) string { return "its log" }
	wanted, old := corev1.Container{Command: []string{"new"}}, pod("old", runningFor(time.Hour))

	assert.NoError(t, anyRuns("x", wanted, []corev1.Pod{old, pod("new", runningFor(time.Minute))}, now, causeOf))
	assert.Error(t, anyRuns("x", wanted, []corev1.Pod{old, pod("new", runningFor(0))}, now, causeOf))
	assert.True(t, errors.As(anyRuns("x", wanted, []corev1.Pod{old, pod("new", ended)}, now, causeOf), new(crashed)))
}

func TestRefusedFlagGivesTheProgramsOwnError(t *testing.T) {
	answer, err := checkFlags(exec.Command("true", "--any"))
	require.NoError(t, err)
	assert.Empty(t, answer)
	answer, err = checkFlags(exec.Command("/no/such/program"))
	require.NoError(t, err)
	assert.Contains(t, answer, "it does not start")
}
