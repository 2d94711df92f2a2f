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

// Each takes in those before it. The first two look at control planes only.
const (
	UntilEtcd Until = iota - 3
	UntilAPI
	UntilNodes
	UntilAll
)

type check struct {
	name, description string
	// order is its place in Talos's list, or after it.
	order int
	from  Until
	// follows names the checks whose failure on a node would fail this one too.
	follows string
	judge   func(*snapshot, *verdict)
}

// needsKubernetes are the checks that fail when the Kubernetes API is down.
const needsKubernetes = "apid config etcd kubelet static-pods"

// checks has causes before their effects, which is the order of a report's problems.
var checks = []check{
	{"apid", "apid to be ready", 4, UntilEtcd, "", judgeAPID},
	{configCheck, "config changes to take effect", 17, UntilEtcd, "apid", judgeConfig},
	{"etcd", "etcd to be healthy", 1, UntilEtcd, "apid config", judgeEtcd},
	{"etcd-consistent", "etcd members to be consistent across nodes", 2, UntilEtcd, "apid config etcd", judgeEtcdConsistent},
	{"etcd-members", "etcd members to be control plane nodes", 3, UntilEtcd, "apid config etcd etcd-consistent", judgeEtcdMembers},
	{"kubelet", "kubelet to be healthy", 8, UntilAPI, "apid config", judgeKubelet},
	{"boot", "all nodes to finish boot sequence", 9, UntilNodes, "apid config etcd kubelet", judgeBoot},
	{"static-pods", "all control plane static pods to be running", 11, UntilAPI, "apid config etcd kubelet", judgeStaticPods},
	{"diagnostics", "no diagnostics", 7, UntilNodes, needsKubernetes, judgeDiagnostics},
	{"nodes-report", "all k8s nodes to report", 10, UntilNodes, needsKubernetes, withKubernetes(judgeReport, cannotCheck)},
	{"nodes-ready", "all k8s nodes to report ready", 13, UntilNodes, needsKubernetes + " nodes-report", withKubernetes(judgeReady, judgeReportedReady)},
	{"components", "all control plane components to be ready", 12, UntilNodes, needsKubernetes + " nodes-report", withKubernetes(judgeComponents, judgeReportedComponents)},
	{"schedulable", "all k8s nodes to report schedulable", 16, UntilAll, "apid kubelet boot", withKubernetes(judgeSchedulable, judgeReportedSchedulable)},
	{"kube-proxy", "kube-proxy to report ready", 14, UntilAll, needsKubernetes + " nodes-report components", withKubernetes(judgeProxy, cannotCheck)},
	{"coredns", "coredns to report ready", 15, UntilAll, needsKubernetes + " nodes-report components nodes-ready kube-proxy", withKubernetes(judgeDNS, cannotCheck)},
	{"memory", "all nodes memory sizes", 5, UntilNodes, "apid", judgeMemory},
	{"disk", "all nodes disk sizes", 6, UntilNodes, "apid", judgeDisk},
}

// finding is a problem that may yet turn out to follow from another.
type finding struct {
	Problem
	// on is the node that has it; nil for the cluster as a whole.
	on *node
	// exposedTo are the nodes whose troubles could cause it.
	exposedTo []*node
	// noAPI marks the finding that Kubernetes does not answer, which many checks make.
	noAPI bool
	// final marks a change that was rejected. Waiting does not mend it, and it
	// explains nothing else, as the node is back at what ran before.
	final bool
	// root is the headline of the problem that it is, or follows from.
	root string
}

// verdict collects what one check finds.
type verdict struct {
	findings []*finding
	skipped  bool
	// denied says that the check was skipped for the caller's role.
	denied bool
	note   string
}

// fail records a finding. The node may be nil.
func (v *verdict) fail(n *node, next, format string, args ...any) *finding {
	f := &finding{Problem: Problem{Cause: oneLine(fmt.Sprintf(format, args...)), Next: next}, on: n}
	if n != nil {
		f.Node, f.exposedTo = n.String(), []*node{n}
	}
	v.findings = append(v.findings, f)
	return f
}

// has reports whether a node gave an answer, and records a finding if not.
func (v *verdict) has(n *node, what string, err error) bool {
	switch {
	case n.target == "":
		v.fail(n, "", "does not answer") // Always held by the check of apid.
	case err != nil:
		v.fail(n, talosctl(n, "logs machined"), "read %s: %s", what, message(err))
	default:
		return true
	}
	return false
}

func (v *verdict) skip(why string) { v.skipped, v.note = true, why }

// judge turns a snapshot into a report.
func judge(s *snapshot, until Until) Report {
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
		var v verdict
		c.judge(s, &v)
		result := Result{Name: c.name, Description: c.description, State: OK, Reason: v.note}
		if v.skipped {
			result.State = Skipped
		}
		if v.denied {
			report.Unchecked = append(report.Unchecked, c.name)
		}
		for _, f := range v.findings {
			f.Check, f.root = c.name, f.Headline()
			state := Failed
			if i := slices.IndexFunc(earlier, func(cause *finding) bool { return c.explains(cause, f) }); i >= 0 {
				state, f.root = Held, earlier[i].root
			} else {
				f.Details = slices.DeleteFunc(f.Details, func(detail string) bool { return strings.Contains(f.Cause, strings.TrimPrefix(detail, nodeSays)) })
				report.rejected = report.rejected || f.final
				report.Status, report.Problems = Unhealthy, append(report.Problems, f.Problem)
			}
			if result.State != Failed && result.State != state {
				result.State, result.Reason = state, f.root
			}
		}
		earlier, results[c.order-1] = append(earlier, v.findings...), result
	}
	report.Checks = slices.DeleteFunc(results, func(r Result) bool { return r.Name == "" || r.Name == configCheck && r.State != Failed })
	return report
}

// explains reports whether a finding of this check follows from an earlier one.
func (c check) explains(cause, f *finding) bool {
	if cause.noAPI || f.noAPI && cause.Check == "static-pods" {
		return f.noAPI
	}
	if cause.final {
		return cause.Headline() == f.Headline()
	}
	return slices.Contains(strings.Fields(c.follows), cause.Check) && slices.Contains(f.exposedTo, cause.on)
}

func talosctl(n *node, command string) string {
	return "talosctl -n " + n.target + " " + command
}

// message is an error's text without gRPC's wrapping.
func message(err error) string { return status.Convert(err).Message() }

// oneLine also drops control characters, as nodes' words go to a terminal.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " ")
}
