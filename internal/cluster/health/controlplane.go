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

// enabledComponents returns the components that a control plane should run, and lists
// the disabled ones in the check's note.
func (e *evaluation) enabledComponents(n *node) []string {
	var on, off []string
	for _, name := range components {
		if n.isDisabled(name) {
			off = append(off, name)
		} else {
			on = append(on, name)
		}
	}
	if len(off) > 0 {
		e.note = "skipped, as disabled: " + strings.Join(off, ", ")
	}
	return on
}

// isDisabled reports whether the config turns a component off. If the caller may not
// read the config, a component counts as off when it has no pod, the node is running,
// and none of the node's unmet conditions names it.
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

// checkStaticPods checks the control plane's pods through the Talos API alone, so it
// can say why Kubernetes is down.
func checkStaticPods(s *snapshot, e *evaluation) {
	apiDown := s.kube.err != nil && !denied(s.kube.err)
	for _, n := range s.controlPlanes() {
		if !e.wasRead(n, "static pods", n.staticPods.err) {
			continue
		}
		for _, name := range e.enabledComponents(n) {
			// The controller manager and scheduler fail without the API server, so they are not
			// reported too.
			if !checkStaticPod(n, name, apiDown, e) && name == k8s.APIServerID {
				break
			}
		}
	}
	if len(e.findings) == 0 && apiDown {
		e.noAPI(s)
	}
	if denied(s.kube.err) {
		e.note = strings.TrimPrefix(e.note+"; only the role os:admin can check that the Kubernetes API answers", "; ")
	}
}

func checkStaticPod(n *node, name string, apiDown bool, e *evaluation) bool {
	pod, reported := n.staticPod(name)
	path := pod.Namespace + "/" + pod.Name

	// Ask the container runtime whether it runs: the kubelet's status can be many seconds old.
	runs := containersOf(n.containers.value, path, name)
	running := n.containers.err != nil || slices.ContainsFunc(runs, isRunning)
	_, trouble := podTrouble(pod)
	wait := n.wait(name)
	if name == k8s.APIServerID {
		wait = cmp.Or(n.wait("api-server"), wait)
		// A crash-looping API server runs briefly now and then. It does not count as running
		// if the API is down, it has restarted, and some fault is reported.
		running = running && (!apiDown || len(runs) < 2 || wait+trouble+n.diagnosis(name) == "")
	}
	if reported && running {
		return true
	}

	f := e.fail(n, talosctl(n, "get staticpodstatus"), "%s has not started: %s", name, cmp.Or(trouble, wait, "the kubelet does not report it yet"))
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

func (e *evaluation) noAPI(s *snapshot) {
	var f *finding
	switch s.kube.server {
	case "":
		f = e.fail(nil, "use a control plane as the endpoint", "get a kubeconfig: %s", message(s.kube.err))
	default:
		f = e.fail(nil, "check that this address leads to the control planes, or give another with --k8s-endpoint",
			"the Kubernetes API at %s does not answer: %v", s.kube.server, s.kube.err)
		for _, n := range s.controlPlanes() {
			if wait := n.wait("api-server"); wait != "" {
				f.Details = append(f.Details, n.String()+": "+oneLine(wait))
			}
		}
	}
	f.noAPI, f.affectedBy = true, s.controlPlanes()
}

func checkComponents(s *snapshot, e *evaluation) {
	for _, n := range s.nodes {
		if n.unregistered {
			continue
		}
		if n.object == nil {
			if n.ControlPlane {
				e.fail(n, "", "has no Node") // Never shown: the nodes-report check explains it.
			}
			continue
		}
		switch _, labelled := n.object.Labels[constants.LabelNodeRoleControlPlane]; {
		case labelled && !n.ControlPlane:
			e.fail(n, "list it among the control planes, or remove the label", "a worker's Node has the label %s", constants.LabelNodeRoleControlPlane)
		case !labelled && n.ControlPlane:
			e.fail(n, talosctl(n, "logs machined"), "the Node lacks the label %s", constants.LabelNodeRoleControlPlane).Details = n.failures()
		case n.ControlPlane:
			checkMirrorPods(s, n, e)
		}
	}
}

func checkMirrorPods(s *snapshot, n *node, e *evaluation) {
	for _, name := range e.enabledComponents(n) {
		pods := slices.DeleteFunc(s.kube.app(name), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != n.object.Name })
		if len(pods) == 0 {
			e.fail(n, talosctl(n, "logs kubelet"), "Kubernetes has no pod for %s yet, which can take the kubelet a minute", name)
		} else if !slices.ContainsFunc(pods, kube.PodReady) {
			e.unready(s, pods[0])
		}
	}
}
