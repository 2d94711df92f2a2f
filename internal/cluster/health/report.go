// Package health runs Talos's sixteen cluster checks and one for config changes, and
// says why a check fails.
//
// Each round reads the whole cluster into a snapshot, and pure functions evaluate it.
// So a cluster is healthy only if every check passes at the same moment, and a finding
// that is a consequence of another is left out in favour of its cause. Checks that run
// one after another can do neither. Between rounds it waits on watches.
//
// It only reads, and only through the public Talos and Kubernetes APIs: it works on
// Talos too, and can do nothing that its credentials cannot.
package health

import (
	"net/netip"
	"strings"
)

// Status is the overall health of a cluster.
type Status string

// The statuses. A cluster is Unreachable if no endpoint accepts a call.
const (
	Healthy     Status = "healthy"
	Unhealthy   Status = "unhealthy"
	Unreachable Status = "unreachable"
)

// State says how one check ended.
type State string

// The states. A check is Blocked if all its findings are consequences of other checks' failures.
const (
	OK      State = "ok"
	Skipped State = "skipped"
	Failed  State = "failed"
	Blocked State = "held"
)

// Report is the outcome of one round of checks. Scripts depend on its JSON keys.
type Report struct {
	Status Status `json:"status"`
	// Problems has the root cause first.
	Problems []Problem `json:"problems"`
	// Checks are in Talos's order.
	Checks []Result `json:"checks"`
	Nodes  []Node   `json:"nodes"`

	// Unchecked names the checks that were skipped because the caller's role does not allow them.
	Unchecked []string `json:"unchecked,omitempty"`

	// rejected is true if a node has refused or rolled back a change to its config.
	rejected bool
}

// Node is a machine that is expected to be in the cluster.
type Node struct {
	Name         string `json:"name,omitempty"`
	ControlPlane bool   `json:"controlPlane"`
	// Addresses are in the order in which they are tried.
	Addresses []netip.Addr `json:"addresses"`
}

func (n Node) String() string {
	switch {
	case len(n.Addresses) == 0:
		return n.Name
	case n.Name == "":
		return n.Addresses[0].String()
	default:
		return n.Name + " (" + n.Addresses[0].String() + ")"
	}
}

// Result is the outcome of one check.
type Result struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	State       State  `json:"state"`
	// Reason is the root cause of a check that failed or is held, or what was skipped.
	Reason string `json:"reason,omitempty"`
}

// Problem is a root cause: a fault that no other finding explains.
type Problem struct {
	Check   string   `json:"check"`
	Node    string   `json:"node,omitempty"`
	Cause   string   `json:"cause"`
	Details []string `json:"details,omitempty"`
	Next    string   `json:"next"`

	log logSource
}

// Headline is the node and the cause, on one line.
func (p Problem) Headline() string {
	if p.Node == "" {
		return p.Cause
	}
	return p.Node + ": " + p.Cause
}

func (p Problem) String() string {
	return strings.Join(append([]string{p.Headline()}, p.Details...), "\n    ") + "\n  next: " + p.Next
}

// UncheckedNote returns a line that names the checks which the caller's role did not allow, or "".
func (r Report) UncheckedNote() string {
	if len(r.Unchecked) == 0 {
		return ""
	}
	return "not checked: " + strings.Join(r.Unchecked, ", ") + "; these need a talosconfig with the role os:admin"
}

// Explain returns every problem in full.
func (r Report) Explain() string {
	var texts []string
	for _, problem := range r.Problems {
		texts = append(texts, problem.String())
	}
	return strings.Join(texts, "\n")
}
