package health

import (
	"errors"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/resources"
)

func (n *node) diagnose(id, message string) {
	n.diagnostics.value = append(n.diagnostics.value, resources.Item[runtime.DiagnosticSpec]{ID: id, Spec: &runtime.DiagnosticSpec{Message: message}})
}

func (n *node) beginChange() {
	n.waits.value = []resources.Item[resources.Wait]{{ID: "06" + resources.ConfigChangeSuffix, Spec: &resources.Wait{Reason: "waiting for the trial"}}}
}

func headlines(s *snapshot, until Until) ([]string, Report) {
	s.matchNodes()
	report := evaluate(s, until)
	var lines []string
	for _, problem := range report.Problems {
		lines = append(lines, problem.Headline())
	}
	return lines, report
}

const changing = "n0 (192.0.2.10): a config change is under way: waiting for the trial"

func TestAChangeUnderWayDoesNotPass(t *testing.T) {
	for _, until := range []Until{UntilEtcd, UntilAPI, UntilNodes, UntilAll} {
		s := healthyCluster()
		s.nodes[0].beginChange()
		problems, report := headlines(s, until)
		assert.Equal(t, []string{changing}, problems)
		assert.Equal(t, configCheck, states(report, Failed))
		assert.False(t, report.rejected)
	}
}

func TestARestartForAChangeIsNotACrash(t *testing.T) {
	for name, restart := range map[string]func(*snapshot){
		"the API server": func(s *snapshot) {
			s.kube, s.nodes[0].containers.value[0].Status = kubeState{server: "https://lb", err: errors.New("refused")}, "CONTAINER_EXITED"
			s.nodes[0].diagnose("kube-apiserver-crashed", "kube-apiserver has crashed")
		},
		"the endpoint":  func(s *snapshot) { s.kube = kubeState{server: "https://lb", err: errors.New("refused")} },
		"the scheduler": func(s *snapshot) { s.setPods("kube-scheduler-n0", crashed) },
		"etcd": func(s *snapshot) {
			s.nodes[0].services.value[1], s.nodes[0].etcdMembers.err = service("etcd", "Waiting", "it ended", false), errors.New("refused")
			s.nodes[1].services.value[1] = service("etcd", "Running", "no leader", false)
		},
		"the kubelet": func(s *snapshot) {
			s.nodes[0].services.value[0] = service("kubelet", "Stopping", "", false)
			s.notReady(0, "")
		},
	} {
		s := healthyCluster()
		s.nodes[0].beginChange()
		restart(s)
		problems, report := headlines(s, UntilAll)
		assert.Equal(t, []string{changing}, problems, name)
		for _, result := range report.Checks {
			assert.NotContains(t, result.Reason, "crash", name)
		}
	}
}

func TestAChangeDoesNotHideAnotherNodesCrash(t *testing.T) {
	s := healthyCluster()
	s.nodes[0].beginChange()
	s.nodes[1].containers.value[2].Status = "CONTAINER_EXITED"
	problems, _ := headlines(s, UntilAll)
	require.Len(t, problems, 2)
	assert.Contains(t, problems[1], "n1 (192.0.2.11): kube-scheduler is crashing")
}

func TestARejectedChangeEndsTheWaitUnlessAnotherFollows(t *testing.T) {
	s := healthyCluster()
	s.nodes[0].diagnose("kubelet"+resources.ChangeRejectedSuffix, "rolled back")
	for _, until := range []Until{UntilEtcd, UntilAll} {
		problems, report := headlines(s, until)
		assert.Equal(t, []string{"n0 (192.0.2.10): rolled back"}, problems)
		assert.True(t, report.rejected)
	}

	s.nodes[0].services.value[0] = service("kubelet", "Waiting", "it ended", false)
	problems, _ := headlines(s, UntilAll)
	assert.Equal(t, []string{"n0 (192.0.2.10): rolled back", "n0 (192.0.2.10): kubelet is not running: it ended"}, problems)

	s.nodes[0].beginChange()
	problems, report := headlines(s, UntilAll)
	assert.Equal(t, []string{changing}, problems)
	assert.False(t, report.rejected)
}

func TestUnreadableWaitsFailUnlessTheTypeIsDenied(t *testing.T) {
	s := healthyCluster()
	s.nodes[0].waits.err, s.nodes[1].waits.err = errDenied, errors.New("timed out")
	problems, _ := headlines(s, UntilAll)
	assert.Equal(t, []string{"n1 (192.0.2.11): read its waits: timed out"}, problems)
}

func TestDamagedStateIsNotedAndPasses(t *testing.T) {
	s := healthyCluster()
	s.nodes[2].diagnose("hostname.json"+resources.DamagedStateSuffix, "set aside")
	problems, report := headlines(s, UntilAll)
	assert.Empty(t, problems)
	assert.Contains(t, report.Checks[6].Reason, "hostname.json on n2")
}
