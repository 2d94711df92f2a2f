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

	"github.com/tholepin/thole/internal/cluster/replies"
	"github.com/tholepin/thole/internal/resources"
)

// The minimum sizes that Talos's checks require, in MiB.
const (
	controlPlaneMemory = 1698
	workerMemory       = 874
	ephemeralDisk      = 3932
)

func checkAPID(s *snapshot, e *evaluation) {
	if len(s.controlPlanes()) == 0 {
		e.fail(nil, "use a control plane as the endpoint, or name them with --control-plane-nodes", "no control plane is known")
	}
	for _, n := range s.nodes {
		if n.target == "" {
			cause, next := explainUnreachable(n)
			e.fail(n, next, "%s", cause).Details = n.attempts
		}
	}
}

func checkDiagnostics(s *snapshot, e *evaluation) {
	var damaged, notes []string
	for _, n := range s.nodes {
		if denied(n.diagnostics.err) {
			e.skip("a node does not report them")
			continue
		}
		if !e.wasRead(n, "diagnostics", n.diagnostics.err) {
			continue
		}
		for _, diagnostic := range n.diagnostics.value {
			if name, ok := strings.CutSuffix(diagnostic.ID, resources.DamagedStateSuffix); ok {
				damaged = append(damaged, oneLine(name)+" on "+n.String())
				continue
			}
			if diagnostic.ID == resources.PoliciesOffDiagnostic {
				notes = []string{oneLine(diagnostic.Spec.Message)}
				continue
			}
			// Only two kinds of Diagnostic can be explained by an earlier finding: a crash, and a
			// rejected change that a newer change supersedes.
			f := e.diagnostic(n, diagnostic)
			if !strings.HasSuffix(diagnostic.ID, "-crashed") && !isRejection(diagnostic) {
				f.affectedBy = nil
			}
		}
	}
	if len(damaged) > 0 {
		notes = append(notes, "damaged state was set aside, see 'talosctl get diagnostics': "+strings.Join(damaged, ", "))
	}
	if notes != nil {
		e.note = strings.Join(notes, "; ")
	}
}

// diagnostic records a node's Diagnostic as a finding.
func (e *evaluation) diagnostic(n *node, diagnostic resources.Item[runtime.DiagnosticSpec]) *finding {
	f := e.fail(n, talosctl(n, "get diagnostics "+diagnostic.ID+" -o yaml"), "%s", diagnostic.Spec.Message)
	for _, detail := range diagnostic.Spec.Details {
		f.Details = append(f.Details, oneLine(detail))
	}
	return f
}

func checkKubelet(s *snapshot, e *evaluation) {
	for _, n := range s.nodes {
		checkService(n, "kubelet", e)
	}
}

func checkEtcd(s *snapshot, e *evaluation) {
	controlPlanes := s.controlPlanes()
	for _, n := range controlPlanes {
		switch f := checkService(n, "etcd", e); {
		case f == nil:
		case n.service("etcd").GetState() == "Running":
			// A running but unhealthy member may only lack a quorum, so a fault on any control
			// plane can explain it.
			f.affectedBy = controlPlanes
		case strings.Contains(f.Cause, "bootstrap"):
			f.Next = "if this cluster is new, run once: " + talosctl(controlPlanes[max(slices.IndexFunc(controlPlanes, isReachable), 0)], "bootstrap")
		}
	}
}

func isReachable(n *node) bool { return n.target != "" }

func (n *node) service(id string) *machine.ServiceInfo {
	for _, service := range n.services.value {
		if service.GetId() == id {
			return service
		}
	}
	return nil
}

// checkService records and returns a finding if the service is not running and
// healthy. It returns nil otherwise, or if the node's services could not be read.
func checkService(n *node, id string, e *evaluation) *finding {
	if !e.wasRead(n, "services", n.services.err) {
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
		f = e.fail(n, talosctl(n, "services"), "%s has not started: %s", id, why)
		// A node that waits for the bootstrap has many other errors, and none of them matters.
		if !strings.Contains(why, "bootstrap") {
			f.Details = n.failures()
		}
		return f
	case last.GetState() != "Running":
		f = e.fail(n, next, "%s is not running: %s", id, last.GetMsg())
	case !service.GetHealth().GetHealthy():
		f = e.fail(n, next, "%s is not healthy: %s", id, cmp.Or(service.GetHealth().GetLastMessage(), n.wait("-"+id), "it is starting"))
	default:
		return nil
	}
	f.log = logSource{target: n.target, service: id}
	return f
}

func checkEtcdConsistent(s *snapshot, e *evaluation) {
	var first *node
	for _, n := range s.controlPlanes() {
		switch {
		case !e.wasRead(n, "etcd's members", n.etcdMembers.err):
		case first == nil:
			first = n
		case describeMembers(n) != describeMembers(first):
			e.fail(n, "compare 'talosctl etcd members' on both; a node that was bootstrapped a second time must be reset",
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

func checkEtcdMembers(s *snapshot, e *evaluation) {
	controlPlanes := s.controlPlanes()
	var addresses []netip.Addr
	for _, n := range controlPlanes {
		addresses = append(addresses, n.Addresses...)
	}
	i := slices.IndexFunc(controlPlanes, func(n *node) bool { return isReachable(n) && n.etcdMembers.err == nil })
	if i < 0 {
		for _, n := range controlPlanes {
			e.wasRead(n, "etcd's members", n.etcdMembers.err)
		}
		return
	}
	for _, member := range controlPlanes[i].etcdMembers.value {
		peers := replies.PeerAddresses(member)
		if len(peers) < len(member.GetPeerUrls()) || slices.ContainsFunc(peers, func(addr netip.Addr) bool { return !slices.Contains(addresses, addr) }) {
			e.fail(nil, "list it among the control planes, or if it is gone for good: "+talosctl(controlPlanes[i], fmt.Sprintf("etcd remove-member %x", member.GetId())),
				"etcd member %s at %v is not one of the control planes", member.GetHostname(), member.GetPeerUrls()).affectedBy = controlPlanes
		}
	}
}

func checkBoot(s *snapshot, e *evaluation) {
	for _, n := range s.nodes {
		if !e.wasRead(n, "the machine's status", n.status.err) || n.status.value.Stage == runtime.MachineStageRunning {
			continue
		}
		f := e.fail(n, talosctl(n, "get machinestatus -o yaml"), "the node is in the stage %q, not running", n.status.value.Stage.String())
		f.Details = n.failures()
		for _, unmet := range n.status.value.Status.UnmetConditions {
			f.Details = append(f.Details, oneLine(unmet.Name+": "+unmet.Reason))
		}
	}
}

func checkMemory(s *snapshot, e *evaluation) {
	for _, n := range s.nodes {
		minimum := uint64(workerMemory)
		if n.ControlPlane {
			minimum = controlPlaneMemory
		}
		if !n.inContainer && e.wasRead(n, "the memory's size", n.memory.err) && n.memory.value>>20 < minimum {
			e.fail(n, "give the machine more memory", "the node has %d MiB of memory, and needs %d", n.memory.value>>20, minimum)
		}
	}
}

func checkDisk(s *snapshot, e *evaluation) {
	for _, n := range s.nodes {
		switch {
		case n.inContainer:
		case denied(n.disk.err):
			e.skip("a node leaves its disks to the host")
		case e.wasRead(n, "the EPHEMERAL volume", n.disk.err) && n.disk.value>>20 < ephemeralDisk:
			e.fail(n, "give the machine a larger disk", "the EPHEMERAL volume has %d MiB, and needs %d", n.disk.value>>20, ephemeralDisk)
		}
	}
}

// denied reports whether err is PermissionDenied, which a node also returns for a
// resource type that it does not have.
func denied(err error) bool { return status.Code(err) == codes.PermissionDenied }
