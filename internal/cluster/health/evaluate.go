package health

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"google.golang.org/grpc/status"
)

// Until says how much of a cluster must be up.
type Until int

// Each level includes those before it. UntilEtcd and UntilAPI look only at control planes.
const (
	UntilEtcd Until = iota - 3
	UntilAPI
	UntilNodes
	UntilAll
)

type check struct {
	name, description string
	// order is the check's position in a report: Talos's order, then Thole's own checks.
	order int
	// from is the lowest level at which the check runs.
	from Until
	// dependsOn names, separated by spaces, the checks whose failure on a node would fail
	// this one too.
	dependsOn string
	run       func(*snapshot, *evaluation)
}

// kubernetesPrerequisites are the checks whose failure can explain why the Kubernetes
// API is down.
const kubernetesPrerequisites = "apid config etcd kubelet static-pods"

// checks lists causes before their effects, which is also the order of a report's
// problems. "apid" is Talos's name for the service behind the Talos API.
var checks = []check{
	{"apid", "apid to be ready", 4, UntilEtcd, "", checkAPID},
	{configCheck, "config changes to take effect", 17, UntilEtcd, "apid", checkConfig},
	{"etcd", "etcd to be healthy", 1, UntilEtcd, "apid config", checkEtcd},
	{"etcd-consistent", "etcd members to be consistent across nodes", 2, UntilEtcd, "apid config etcd", checkEtcdConsistent},
	{"etcd-members", "etcd members to be control plane nodes", 3, UntilEtcd, "apid config etcd etcd-consistent", checkEtcdMembers},
	{"kubelet", "kubelet to be healthy", 8, UntilAPI, "apid config", checkKubelet},
	{"boot", "all nodes to finish boot sequence", 9, UntilNodes, "apid config etcd kubelet", checkBoot},
	{"static-pods", "all control plane static pods to be running", 11, UntilAPI, "apid config etcd kubelet", checkStaticPods},
	{"diagnostics", "no diagnostics", 7, UntilNodes, kubernetesPrerequisites, checkDiagnostics},
	{"nodes-report", "all k8s nodes to report", 10, UntilNodes, kubernetesPrerequisites, withKubernetes(checkRegistered, cannotCheck)},
	{"nodes-ready", "all k8s nodes to report ready", 13, UntilNodes, kubernetesPrerequisites + " nodes-report", withKubernetes(checkReady, checkReportedReady)},
	{"components", "all control plane components to be ready", 12, UntilNodes, kubernetesPrerequisites + " nodes-report", withKubernetes(checkComponents, checkReportedComponents)},
	{"schedulable", "all k8s nodes to report schedulable", 16, UntilAll, "apid kubelet boot", withKubernetes(checkSchedulable, checkReportedSchedulable)},
	{"kube-proxy", "kube-proxy to report ready", 14, UntilAll, kubernetesPrerequisites + " nodes-report components", withKubernetes(checkProxy, cannotCheck)},
	{"coredns", "coredns to report ready", 15, UntilAll, kubernetesPrerequisites + " nodes-report components nodes-ready kube-proxy", withKubernetes(checkDNS, cannotCheck)},
	{"memory", "all nodes memory sizes", 5, UntilNodes, "apid", checkMemory},
	{"disk", "all nodes disk sizes", 6, UntilNodes, "apid", checkDisk},
}

// finding is a fault that a check found. It becomes a Problem of the report unless an
// earlier finding explains it.
type finding struct {
	Problem
	// foundOn is the node with the fault, or nil for the cluster as a whole.
	foundOn *node
	// affectedBy are the nodes whose earlier findings could explain this one.
	affectedBy []*node
	// noAPI marks the finding that the Kubernetes API does not answer, which many checks report.
	noAPI bool
	// rejected marks a config change that was refused or rolled back. Waiting does not fix
	// it, and it explains no other finding, because the node runs its previous config
	// again.
	rejected bool
	// rootCause is the headline of the problem that explains this finding, or its own headline.
	rootCause string
}

// evaluation collects what one check finds.
type evaluation struct {
	findings []*finding
	skipped  bool
	// denied is true if the check was skipped because the caller's role does not allow it.
	denied bool
	note   string
}

// fail records a finding, with next as the suggested next step. The node may be nil.
func (e *evaluation) fail(n *node, next, format string, args ...any) *finding {
	f := &finding{Problem: Problem{Cause: oneLine(fmt.Sprintf(format, args...)), Next: next}, foundOn: n}
	if n != nil {
		f.Node, f.affectedBy = n.String(), []*node{n}
	}
	e.findings = append(e.findings, f)
	return f
}

// wasRead reports whether a read from a node succeeded. If not, it records a finding,
// in which what names the thing that was read.
func (e *evaluation) wasRead(n *node, what string, err error) bool {
	switch {
	case n.target == "":
		e.fail(n, "", "does not answer") // Never shown: the apid check explains it.
	case err != nil:
		e.fail(n, talosctl(n, "logs machined"), "read %s: %s", what, message(err))
	default:
		return true
	}
	return false
}

func (e *evaluation) skip(why string) { e.skipped, e.note = true, why }

// evaluate runs the checks on a snapshot, and returns their report.
func evaluate(s *snapshot, until Until) Report {
	report := Report{Status: Healthy, Problems: []Problem{}, Nodes: []Node{}}
	for _, n := range s.nodes {
		report.Nodes = append(report.Nodes, n.Node)
	}

	var (
		earlier []*finding
		results = make([]Result, len(checks))
	)
	for _, c := range checks {
		if c.from > until {
			continue
		}
		var e evaluation
		c.run(s, &e)
		result := Result{Name: c.name, Description: c.description, State: OK, Reason: e.note}
		if e.skipped {
			result.State = Skipped
		}
		if e.denied {
			report.Unchecked = append(report.Unchecked, c.name)
		}
		for _, f := range e.findings {
			f.Check, f.rootCause = c.name, f.Headline()
			state := Failed
			if i := slices.IndexFunc(earlier, func(cause *finding) bool { return c.isExplainedBy(cause, f) }); i >= 0 {
				state, f.rootCause = Blocked, earlier[i].rootCause
			} else {
				f.Details = slices.DeleteFunc(f.Details, func(detail string) bool { return strings.Contains(f.Cause, strings.TrimPrefix(detail, nodeSays)) })
				report.rejected = report.rejected || f.rejected
				report.Status, report.Problems = Unhealthy, append(report.Problems, f.Problem)
			}
			if result.State != Failed && result.State != state {
				result.State, result.Reason = state, f.rootCause
			}
		}
		earlier, results[c.order-1] = append(earlier, e.findings...), result
	}
	report.Checks = slices.DeleteFunc(results, func(r Result) bool { return r.Name == "" || r.Name == configCheck && r.State != Failed })
	return report
}

// isExplainedBy reports whether f, a finding of this check, is a consequence of the
// earlier finding cause.
func (c check) isExplainedBy(cause, f *finding) bool {
	if cause.noAPI || f.noAPI && cause.Check == "static-pods" {
		return f.noAPI
	}
	if cause.rejected {
		return cause.Headline() == f.Headline()
	}
	return slices.Contains(strings.Fields(c.dependsOn), cause.Check) && slices.Contains(f.affectedBy, cause.foundOn)
}

func talosctl(n *node, command string) string {
	return "talosctl -n " + n.target + " " + command
}

// message is an error's text without gRPC's wrapping.
func message(err error) string { return status.Convert(err).Message() }

// oneLine collapses whitespace. It also drops control characters, because text from
// nodes is printed to a terminal.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " ")
}
