package health

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

var errDenied = status.Error(codes.PermissionDenied, "not authorized")

func addresses(texts ...string) []netip.Addr {
	parsed, _ := ParseAddresses(texts)
	return parsed
}

func service(id, state, message string, healthy bool) *machine.ServiceInfo {
	return &machine.ServiceInfo{
		Id: id, State: state, Health: &machine.ServiceHealth{Healthy: healthy, LastMessage: message},
		Events: &machine.ServiceEvents{Events: []*machine.ServiceEvent{{State: state, Msg: message}}},
	}
}

// healthyCluster has the control planes n0 and n1, and the worker n2.
func healthyCluster() *snapshot {
	s := &snapshot{kube: kubeState{
		server: "https://192.0.2.1:6443", dns: &appsv1.Deployment{},
		proxy: &appsv1.DaemonSet{Status: appsv1.DaemonSetStatus{DesiredNumberScheduled: 3, ObservedGeneration: 1}},
	}}
	for i := range 3 {
		name, ip := fmt.Sprint("n", i), fmt.Sprint("192.0.2.1", i)
		n := &node{Node: Node{Name: name, ControlPlane: i < 2, Addresses: addresses(ip)}, target: ip}
		n.services.value = []*machine.ServiceInfo{service("kubelet", "Running", "", true), service("etcd", "Running", "", true)}
		n.memory.value, n.disk.value, n.status.value = 2<<30, 4<<30, &runtime.MachineStatusSpec{Stage: runtime.MachineStageRunning}
		object := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: corev1.NodeStatus{
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: ip}},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		}}
		apps := []string{proxyApp, dnsApp}
		if n.ControlPlane {
			object.Labels, apps = map[string]string{constants.LabelNodeRoleControlPlane: ""}, append([]string{proxyApp}, components...)
			n.etcdMembers.value = []*machine.EtcdMember{
				{Id: 1, Hostname: "n0", PeerUrls: []string{"https://192.0.2.10:2380"}}, {Id: 2, Hostname: "n1", PeerUrls: []string{"https://192.0.2.11:2380"}},
			}
			for _, component := range components {
				path := "kube-system/" + component + "-" + name
				n.staticPods.value = append(n.staticPods.value, resources.Item[k8s.StaticPodStatusSpec]{ID: path, Spec: &k8s.StaticPodStatusSpec{}})
				n.containers.value = append(n.containers.value, &machine.ContainerInfo{PodId: path, Name: component, Status: containerRunning})
			}
		}
		for _, app := range apps {
			s.kube.pods.Items = append(s.kube.pods.Items, corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: app + "-" + name, Labels: map[string]string{"k8s-app": app}},
				Spec:       corev1.PodSpec{NodeName: name},
				Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
			})
		}
		s.nodes, s.kube.nodes.Items = append(s.nodes, n), append(s.kube.nodes.Items, object)
	}
	return s
}

var crashed = corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{
	Name: "main", RestartCount: 4, LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 7, Reason: "Error"}},
}}}

func (s *snapshot) setPods(suffix string, status corev1.PodStatus) {
	for i, pod := range s.kube.pods.Items {
		if strings.HasSuffix(pod.Name, suffix) {
			s.kube.pods.Items[i].Status = status
		}
	}
}

func (s *snapshot) notReady(i int, message string) {
	s.kube.nodes.Items[i].Status.Conditions[0] = corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionFalse, Message: message}
	s.setPods(fmt.Sprint("-n", i), corev1.PodStatus{})
}

func (s *snapshot) stop(i int) {
	s.nodes[i] = &node{Node: s.nodes[i].Node}
	s.notReady(i, "Kubelet stopped posting node status.")
}

func states(report Report, state State) string {
	var names []string
	for _, result := range report.Checks {
		if result.State == state {
			names = append(names, result.Name)
		}
	}
	return strings.Join(names, " ")
}

func TestEachFaultIsReportedOnceWithoutItsConsequences(t *testing.T) {
	refused := errors.New("connection refused")
	for name, test := range map[string]struct {
		fault         func(*snapshot)
		problems      []string
		held, skipped string
	}{
		"none": {fault: func(*snapshot) {}},
		"a worker stopped": {
			fault: func(s *snapshot) { s.stop(2) }, problems: []string{"n2 (192.0.2.12): the node is down"},
			held: "memory disk diagnostics kubelet boot nodes-ready kube-proxy coredns",
		},
		"a quorum lost with a control plane": {
			fault: func(s *snapshot) {
				s.stop(1)
				s.nodes[0].services.value[1], s.nodes[0].etcdMembers.err, s.kube = service("etcd", "Running", "no leader", false), refused, kubeState{err: refused}
			},
			problems: []string{"n1 (192.0.2.11): the node is down"},
			held:     "etcd etcd-consistent etcd-members memory disk diagnostics kubelet boot nodes-report static-pods components nodes-ready kube-proxy coredns schedulable",
		},
		"a kubelet down, and another node cordoned": {
			fault: func(s *snapshot) {
				s.nodes[2].services.value[0], s.kube.nodes.Items[0].Spec.Unschedulable = service("kubelet", "Waiting", "it\x1b ended", false), true
				s.notReady(2, "")
			},
			problems: []string{"n2 (192.0.2.12): kubelet is not running: it ended", "Node n0 is cordoned"}, held: "nodes-ready kube-proxy coredns",
		},
		"an API server crashing": {
			fault: func(s *snapshot) {
				s.kube, s.nodes[0].staticPods.value[0].Spec.PodStatus = kubeState{err: refused}, render.ToObject(crashed)
				for _, container := range s.nodes[0].containers.value {
					container.Status = "CONTAINER_EXITED"
				}
			},
			problems: []string{"n0 (192.0.2.10): kube-apiserver is crashing: exit status 7"}, held: "nodes-report components nodes-ready kube-proxy coredns schedulable",
		},
		"the endpoint down, which a stopped worker does not explain": {
			fault:    func(s *snapshot) { s.stop(2); s.kube = kubeState{server: "https://lb", err: refused} },
			problems: []string{"n2", "the Kubernetes API at https://lb does not answer"},
			held:     "memory disk diagnostics kubelet boot nodes-report components nodes-ready kube-proxy coredns schedulable",
		},
		"no CNI": {
			fault: func(s *snapshot) {
				s.kube.nodes.Items[2].Status.Conditions[0] = corev1.NodeCondition{Type: corev1.NodeReady, Message: "reason:NetworkPluginNotReady"}
				s.setPods("kube-dns-n2", corev1.PodStatus{})
			},
			problems: []string{"no CNI"}, held: "coredns",
		},
		"CoreDNS crashing": {fault: func(s *snapshot) { s.setPods("kube-dns-n2", crashed) }, problems: []string{"pod kube-dns-n2 is not ready: exit status 7"}},
		"a scheduler unready": {
			fault: func(s *snapshot) { s.setPods("kube-scheduler-n1", corev1.PodStatus{}) }, problems: []string{"pod kube-scheduler-n1 is not ready"},
		},
		"a Node too many": {fault: func(s *snapshot) { s.nodes = s.nodes[:2] }, problems: []string{"Node n2 [192.0.2.12] is none of the expected"}},
		"a stale Node with the same address": {
			fault: func(s *snapshot) {
				stale := *s.kube.nodes.Items[2].DeepCopy()
				stale.Name = "a-stale"
				s.kube.nodes.Items = slices.Insert(s.kube.nodes.Items, 0, stale)
			},
			problems: []string{"Node a-stale"},
		},
		"a Node too few": {
			fault: func(s *snapshot) { s.kube.nodes.Items = s.kube.nodes.Items[1:] }, problems: []string{"n0 (192.0.2.10): the kubelet has not registered"}, held: "components nodes-ready",
		},
		"a node that is not to register": {fault: func(s *snapshot) { s.kube.nodes.Items, s.nodes[0].unregistered = s.kube.nodes.Items[1:], true }},
		"a control plane listed as a worker": {
			fault: func(s *snapshot) { s.nodes[1].ControlPlane = false }, problems: []string{"etcd member n1", "a worker's Node has the label"},
		},
		"etcd split": {
			fault: func(s *snapshot) { s.nodes[1].etcdMembers.value = s.nodes[1].etcdMembers.value[1:] }, problems: []string{"etcd has the members [n1/2] here"},
		},
		"etcd on a node's other address": {fault: func(s *snapshot) {
			s.nodes[0].Addresses, s.nodes[0].etcdMembers.value[0].PeerUrls = addresses("192.0.2.10", "2001:db8::1"), []string{"https://[2001:db8::1]:2380"}
		}},
		"a diagnostic": {
			fault: func(s *snapshot) {
				s.nodes[2].diagnostics.value = []resources.Item[runtime.DiagnosticSpec]{{ID: "x", Spec: &runtime.DiagnosticSpec{Message: "rolled back"}}}
			},
			problems: []string{"n2 (192.0.2.12): rolled back"},
		},
		"a diagnostic that repeats a crash, and one that does not": {
			fault: func(s *snapshot) {
				s.nodes[0].containers.value[2].Status = "CONTAINER_EXITED"
				s.nodes[0].diagnostics.value = []resources.Item[runtime.DiagnosticSpec]{
					{ID: "kube-scheduler-crashed", Spec: &runtime.DiagnosticSpec{Message: "kube-scheduler ended with status 2"}},
					{ID: "x", Spec: &runtime.DiagnosticSpec{Message: "rolled back"}},
				}
			},
			problems: []string{"kube-scheduler is crashing: ended with status 2", "rolled back"},
		},
		"a kubelet that a subnet filter keeps from starting": {
			fault: func(s *snapshot) {
				s.nodes[2].services.value, s.kube.nodes.Items = nil, s.kube.nodes.Items[:2]
				s.nodes[2].diagnostics.value = []resources.Item[runtime.DiagnosticSpec]{{ID: "kubelet-address", Spec: &runtime.DiagnosticSpec{Message: "no match"}}}
			},
			problems: []string{"kubelet has not started: no match", "no match"}, held: "nodes-report nodes-ready",
		},
		"still booting": {fault: func(s *snapshot) { s.nodes[2].status.value.Stage = runtime.MachineStageBooting }, problems: []string{`stage "booting"`}},
		"too small": {
			fault: func(s *snapshot) {
				s.nodes[0].memory.value, s.nodes[2].memory.value, s.nodes[1].disk.value = 1<<30, 1<<30, 1<<30
			},
			problems: []string{"1024 MiB of memory, and needs 1698", "1024 MiB, and needs 3932"},
		},
		"too small, in a container": {fault: func(s *snapshot) { s.nodes[0].memory.value, s.nodes[0].disk.value, s.nodes[0].inContainer = 0, 0, true }},
		"no volumes, and no add-ons": {
			fault: func(s *snapshot) { s.nodes[0].disk.err, s.kube.proxy, s.kube.dns = errDenied, nil, nil }, skipped: "disk kube-proxy coredns",
		},
		"an add-on not created yet": {
			fault: func(s *snapshot) {
				s.kube.dns, s.nodes[0].pending, s.nodes[1].pending = nil, map[string]bool{dnsApp: true}, map[string]bool{dnsApp: true}
			},
			problems: []string{"Deployment coredns has not been created"},
		},
		"disabled": {
			fault: func(s *snapshot) {
				for _, n := range s.controlPlanes() {
					n.disabled, n.staticPods.value = map[string]bool{proxyApp: true, k8s.SchedulerID: true}, n.staticPods.value[:2]
					s.setPods("kube-scheduler-"+n.Name, crashed)
				}
			},
			skipped: "kube-proxy",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := healthyCluster()
			test.fault(s)
			s.matchNodes()
			report := evaluate(s, UntilAll)

			require.Len(t, report.Problems, len(test.problems), report.Explain())
			for i, problem := range report.Problems {
				assert.Contains(t, problem.Headline(), test.problems[i])
				assert.NotEmpty(t, problem.Next)
			}
			assert.Equal(t, len(test.problems) == 0, report.Status == Healthy)
			assert.Equal(t, test.held, states(report, Blocked))
			assert.Equal(t, test.skipped, states(report, Skipped))
			assert.Empty(t, report.Unchecked)
			assert.False(t, report.rejected)
		})
	}
}

func TestUntil(t *testing.T) {
	for until, want := range map[Until]string{
		UntilEtcd:  "etcd etcd-consistent etcd-members apid",
		UntilAPI:   "etcd etcd-consistent etcd-members apid kubelet static-pods",
		UntilNodes: "etcd etcd-consistent etcd-members apid memory disk diagnostics kubelet boot nodes-report static-pods components nodes-ready",
	} {
		s := healthyCluster()
		s.matchNodes()
		assert.Equal(t, want, states(evaluate(s, until), OK))
	}
}

func TestNoNodesIsNotHealthy(t *testing.T) {
	assert.Equal(t, Unhealthy, evaluate(&snapshot{}, UntilEtcd).Status)
}

func TestTranscriptStopsAtAFailureAndRepeatsNothing(t *testing.T) {
	report := Report{Nodes: []Node{{Addresses: addresses("192.0.2.1")}, {Addresses: addresses("192.0.2.2")}}, Checks: []Result{
		{Name: "a", Description: "a", State: OK}, {Name: "b", Description: "b", State: Blocked, Reason: "why"}, {Name: "c", Description: "c", State: Skipped},
	}}
	var transcript Transcript
	assert.Equal(t, []string{
		`discovered nodes: ["192.0.2.1" "192.0.2.2"]`, "waiting for a: ...", "waiting for a: OK", "waiting for b: ...", "waiting for b: why",
	}, transcript.Next(report))
	assert.Empty(t, transcript.Next(report))

	report.Checks[1].State = OK
	assert.Equal(t, []string{"waiting for b: OK", "waiting for c: ...", "waiting for c: SKIP"}, transcript.Next(report))
}
