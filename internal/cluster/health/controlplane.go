package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/render"
)

const containerRunning = "CONTAINER_RUNNING"

var components = []string{k8s.APIServerID, k8s.ControllerManagerID, k8s.SchedulerID}

// enabled returns the components that a control plane is to run, and notes the others.
func (v *verdict) enabled(n *node) []string {
	var on, off []string
	for _, name := range components {
		if n.isDisabled(name) {
			off = append(off, name)
		} else {
			on = append(on, name)
		}
	}
	if len(off) > 0 {
		v.note = "skipped, as disabled: " + strings.Join(off, ", ")
	}
	return on
}

// isDisabled reports whether the config turns a component off. For a caller who may
// not read the config, that is one with no pod that the running node does not miss.
func (n *node) isDisabled(name string) bool {
	if !n.configDenied || name == k8s.APIServerID {
		return n.disabled[name]
	}
	_, reported := n.staticPod(name)
	status := n.status.value
	return !reported && status != nil && status.Stage == runtime.MachineStageRunning &&
		!slices.ContainsFunc(status.Status.UnmetConditions, func(unmet runtime.UnmetCondition) bool { return strings.Contains(unmet.Reason, name) })
}

// staticPod returns a component's pod, and whether the kubelet has reported its status.
func (n *node) staticPod(name string) (pod *corev1.Pod, reported bool) {
	pod = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: name + "-" + n.Name}}
	for _, status := range n.staticPods.value {
		if status.ID == pod.Namespace+"/"+pod.Name {
			reported = render.Decode(status.Spec.PodStatus, &pod.Status) == nil
		}
	}
	return pod, reported
}

// judgeStaticPods needs only the Talos API, so it can say why Kubernetes is down.
func judgeStaticPods(s *snapshot, v *verdict) {
	apiDown := s.kube.err != nil && !denied(s.kube.err)
	for _, n := range s.controlPlanes() {
		if !v.has(n, "static pods", n.staticPods.err) {
			continue
		}
		for _, name := range v.enabled(n) {
			// The other two cannot last without the API server.
			if !judgeStaticPod(n, name, apiDown, v) && name == k8s.APIServerID {
				break
			}
		}
	}
	if len(v.findings) == 0 && apiDown {
		v.noAPI(s)
	}
	if denied(s.kube.err) {
		v.note = strings.TrimPrefix(v.note+"; only the role os:admin can check that the Kubernetes API answers", "; ")
	}
}

func judgeStaticPod(n *node, name string, apiDown bool, v *verdict) bool {
	pod, reported := n.staticPod(name)
	path := pod.Namespace + "/" + pod.Name

	// The kubelet's word can be many seconds old; the runtime's is not.
	runs := containersOf(n.containers.value, path, name)
	running := n.containers.err != nil || slices.ContainsFunc(runs, isRunning)
	_, trouble := podTrouble(pod)
	wait := n.wait(name)
	if name == k8s.APIServerID {
		wait = cmp.Or(n.wait("api-server"), wait)
		// One that keeps crashing is up for a moment now and then.
		running = running && (!apiDown || len(runs) < 2 || wait+trouble+n.diagnosis(name) == "")
	}
	if reported && running {
		return true
	}

	f := v.fail(n, talosctl(n, "get staticpodstatus"), "%s has not started: %s", name, cmp.Or(trouble, wait, "the kubelet does not report it yet"))
	f.Details = n.failures()
	if slices.ContainsFunc(runs, hasExited) {
		f.Cause = oneLine(fmt.Sprintf("%s is crashing: %s", name, cmp.Or(strings.TrimPrefix(n.diagnosis(name), name+" "), trouble, wait, "its container has exited")))
		f.Next, f.log = talosctl(n, "logs -k "+path+":"+name), logSource{target: n.target, pod: path, container: name}
	}
	return false
}

func containersOf(all []*machine.ContainerInfo, pod, name string) []*machine.ContainerInfo {
	return slices.DeleteFunc(slices.Clone(all), func(c *machine.ContainerInfo) bool { return c.GetPodId() != pod || c.GetName() != name })
}

func isRunning(c *machine.ContainerInfo) bool { return c.GetStatus() == containerRunning }
func hasExited(c *machine.ContainerInfo) bool { return c.GetStatus() == "CONTAINER_EXITED" }

func (v *verdict) noAPI(s *snapshot) {
	var f *finding
	switch s.kube.server {
	case "":
		f = v.fail(nil, "use a control plane as the endpoint", "get a kubeconfig: %s", message(s.kube.err))
	default:
		f = v.fail(nil, "check that this address leads to the control planes, or give another with --k8s-endpoint",
			"the Kubernetes API at %s does not answer: %v", s.kube.server, s.kube.err)
		for _, n := range s.controlPlanes() {
			if wait := n.wait("api-server"); wait != "" {
				f.Details = append(f.Details, n.String()+": "+oneLine(wait))
			}
		}
	}
	f.noAPI, f.exposedTo = true, s.controlPlanes()
}

func judgeComponents(s *snapshot, v *verdict) {
	for _, n := range s.nodes {
		if n.unregistered {
			continue
		}
		if n.object == nil {
			if n.ControlPlane {
				v.fail(n, "", "has no Node") // Always held by the check that nodes report.
			}
			continue
		}
		switch _, labelled := n.object.Labels[constants.LabelNodeRoleControlPlane]; {
		case labelled && !n.ControlPlane:
			v.fail(n, "list it among the control planes, or remove the label", "a worker's Node has the label %s", constants.LabelNodeRoleControlPlane)
		case !labelled && n.ControlPlane:
			v.fail(n, talosctl(n, "logs machined"), "the Node lacks the label %s", constants.LabelNodeRoleControlPlane).Details = n.failures()
		case n.ControlPlane:
			judgeMirrorPods(s, n, v)
		}
	}
}

func judgeMirrorPods(s *snapshot, n *node, v *verdict) {
	for _, name := range v.enabled(n) {
		pods := slices.DeleteFunc(s.kube.app(name), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != n.object.Name })
		if len(pods) == 0 {
			v.fail(n, talosctl(n, "logs kubelet"), "Kubernetes has no pod for %s yet, which can take the kubelet a minute", name)
		} else if !slices.ContainsFunc(pods, kube.PodReady) {
			v.unready(s, pods[0])
		}
	}
}
