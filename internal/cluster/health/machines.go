package health

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tholepin/thole/internal/resources"
)

// Talos's least sizes, in MiB.
const (
	controlPlaneMemory = 1698
	workerMemory       = 874
	ephemeralDisk      = 3932
)

func judgeAPID(s *snapshot, v *verdict) {
	if len(s.controlPlanes()) == 0 {
		v.fail(nil, "use a control plane as the endpoint, or name them with --control-plane-nodes", "no control plane is known")
	}
	for _, n := range s.nodes {
		if n.target == "" {
			cause, next := explainUnreachable(n)
			v.fail(n, next, "%s", cause).Details = n.attempts
		}
	}
}

func judgeDiagnostics(s *snapshot, v *verdict) {
	var damaged []string
	for _, n := range s.nodes {
		if denied(n.diagnostics.err) {
			v.skip("a node does not report them")
			continue
		}
		if !v.has(n, "diagnostics", n.diagnostics.err) {
			continue
		}
		for _, diagnostic := range n.diagnostics.value {
			if name, ok := strings.CutSuffix(diagnostic.ID, resources.DamagedStateSuffix); ok {
				damaged = append(damaged, oneLine(name)+" on "+n.String())
				continue
			}
			// A crash can follow from any other finding, and a rejection can be overtaken by the next change.
			f := v.diagnostic(n, diagnostic)
			if !strings.HasSuffix(diagnostic.ID, "-crashed") && !isRejection(diagnostic) {
				f.exposedTo = nil
			}
		}
	}
	if len(damaged) > 0 {
		v.note = "damaged state was set aside, see 'talosctl get diagnostics': " + strings.Join(damaged, ", ")
	}
}

// diagnostic records a node's Diagnostic as a finding.
func (v *verdict) diagnostic(n *node, diagnostic resources.Item[runtime.DiagnosticSpec]) *finding {
	f := v.fail(n, talosctl(n, "get diagnostics "+diagnostic.ID+" -o yaml"), "%s", diagnostic.Spec.Message)
	for _, detail := range diagnostic.Spec.Details {
		f.Details = append(f.Details, oneLine(detail))
	}
	return f
}

func judgeKubelet(s *snapshot, v *verdict) {
	for _, n := range s.nodes {
		judgeService(n, "kubelet", v)
	}
}

func judgeEtcd(s *snapshot, v *verdict) {
	controlPlanes := s.controlPlanes()
	for _, n := range controlPlanes {
		switch f := judgeService(n, "etcd", v); {
		case f == nil:
		case n.service("etcd").GetState() == "Running":
			// It may only lack a quorum.
			f.exposedTo = controlPlanes
		case strings.Contains(f.Cause, "bootstrap"):
			f.Next = "if this cluster is new, run once: " + talosctl(controlPlanes[max(slices.IndexFunc(controlPlanes, answers), 0)], "bootstrap")
		}
	}
}

func answers(n *node) bool { return n.target != "" }

func (n *node) service(id string) *machine.ServiceInfo {
	for _, service := range n.services.value {
		if service.GetId() == id {
			return service
		}
	}
	return nil
}

// judgeService returns its finding about the service, if it has one.
func judgeService(n *node, id string, v *verdict) *finding {
	if !v.has(n, "services", n.services.err) {
		return nil
	}
	service := n.service(id)
	events := service.GetEvents().GetEvents()
	var (
		last *machine.ServiceEvent
		f    *finding
	)
	if len(events) > 0 {
		last = events[len(events)-1]
	}
	switch next := talosctl(n, "logs "+id); {
	case last == nil || last.GetState() == "Preparing":
		why := cmp.Or(n.diagnosis(id), last.GetMsg(), n.wait("-"+id), "the node does not list it")
		f = v.fail(n, talosctl(n, "services"), "%s has not started: %s", id, why)
		// Before a bootstrap much else fails, and none of it matters.
		if !strings.Contains(why, "bootstrap") {
			f.Details = n.failures()
		}
		return f
	case last.GetState() != "Running":
		f = v.fail(n, next, "%s is not running: %s", id, last.GetMsg())
	case !service.GetHealth().GetHealthy():
		f = v.fail(n, next, "%s is not healthy: %s", id, cmp.Or(service.GetHealth().GetLastMessage(), n.wait("-"+id), "it is starting"))
	default:
		return nil
	}
	f.log = logSource{target: n.target, service: id}
	return f
}

func judgeEtcdConsistent(s *snapshot, v *verdict) {
	var first *node
	for _, n := range s.controlPlanes() {
		switch {
		case !v.has(n, "etcd's members", n.etcdMembers.err):
		case first == nil:
			first = n
		case describeMembers(n) != describeMembers(first):
			v.fail(n, "compare 'talosctl etcd members' on both; a node that was bootstrapped a second time must be reset",
				"etcd has the members %s here, and %s on %s", describeMembers(n), describeMembers(first), first)
		}
	}
}

func describeMembers(n *node) string {
	var members []string
	for _, member := range n.etcdMembers.value {
		text := fmt.Sprintf("%s/%x", member.GetHostname(), member.GetId())
		if member.GetIsLearner() {
			text += "/learner"
		}
		members = append(members, text)
	}
	slices.Sort(members)
	return fmt.Sprint(members)
}

func judgeEtcdMembers(s *snapshot, v *verdict) {
	controlPlanes := s.controlPlanes()
	var addresses []netip.Addr
	for _, n := range controlPlanes {
		addresses = append(addresses, n.Addresses...)
	}
	i := slices.IndexFunc(controlPlanes, func(n *node) bool { return answers(n) && n.etcdMembers.err == nil })
	if i < 0 {
		for _, n := range controlPlanes {
			v.has(n, "etcd's members", n.etcdMembers.err)
		}
		return
	}
	for _, member := range controlPlanes[i].etcdMembers.value {
		peers := peerAddresses(member)
		if len(peers) < len(member.GetPeerUrls()) || slices.ContainsFunc(peers, func(addr netip.Addr) bool { return !slices.Contains(addresses, addr) }) {
			v.fail(nil, "list it among the control planes, or if it is gone for good: "+talosctl(controlPlanes[i], fmt.Sprintf("etcd remove-member %x", member.GetId())),
				"etcd member %s at %v is not one of the control planes", member.GetHostname(), member.GetPeerUrls()).exposedTo = controlPlanes
		}
	}
}

func judgeBoot(s *snapshot, v *verdict) {
	for _, n := range s.nodes {
		if !v.has(n, "the machine's status", n.status.err) || n.status.value.Stage == runtime.MachineStageRunning {
			continue
		}
		f := v.fail(n, talosctl(n, "get machinestatus -o yaml"), "the node is in the stage %q, not running", n.status.value.Stage.String())
		f.Details = n.failures()
		for _, unmet := range n.status.value.Status.UnmetConditions {
			f.Details = append(f.Details, oneLine(unmet.Name+": "+unmet.Reason))
		}
	}
}

func judgeMemory(s *snapshot, v *verdict) {
	for _, n := range s.nodes {
		least := uint64(workerMemory)
		if n.ControlPlane {
			least = controlPlaneMemory
		}
		if !n.inContainer && v.has(n, "the memory's size", n.memory.err) && n.memory.value>>20 < least {
			v.fail(n, "give the machine more memory", "the node has %d MiB of memory, and needs %d", n.memory.value>>20, least)
		}
	}
}

func judgeDisk(s *snapshot, v *verdict) {
	for _, n := range s.nodes {
		switch {
		case n.inContainer:
		case denied(n.disk.err):
			v.skip("a node leaves its disks to the host")
		case v.has(n, "the EPHEMERAL volume", n.disk.err) && n.disk.value>>20 < ephemeralDisk:
			v.fail(n, "give the machine a larger disk", "the EPHEMERAL volume has %d MiB, and needs %d", n.disk.value>>20, ephemeralDisk)
		}
	}
}

// denied is also how a node says that it has no such type of resource.
func denied(err error) bool { return status.Code(err) == codes.PermissionDenied }
