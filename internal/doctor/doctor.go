//go:build linux

// Package doctor says what keeps a host from being a node, and what to do about it.
//
// It only reads. Facts are gathered at the edge and judged by pure functions. A
// fact that cannot be had, as without root, yields a Note and never a verdict.
// What the agent puts right by itself, such as a module that is not loaded yet, is
// no finding, and neither are the ports, processes and data of Thole's own node.
package doctor

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/tholepin/thole/internal/config"
)

// Subject is the node that the host is meant to be.
type Subject struct {
	// Model is nil if there is no config. What only some configs need is then a Warning.
	Model *config.Model
	// SharedKernel is for a node of a local cluster, which is not judged by what
	// belongs to the machine around it.
	SharedKernel bool
	// OpensFirewall is for a node that adds the rules it needs by itself.
	OpensFirewall bool
}

// defaultWorker has the network of a config from "talosctl gen config".
var defaultWorker = &config.Model{Network: config.Network{
	CNI:            constants.FlannelCNI,
	PodSubnets:     []netip.Prefix{netip.MustParsePrefix(constants.DefaultIPv4PodNet)},
	ServiceSubnets: []netip.Prefix{netip.MustParsePrefix(constants.DefaultIPv4ServiceNet)},
}}

// Severity says how much a finding matters.
type Severity string

const (
	// Error is a finding with which the node cannot work.
	Error Severity = "error"
	// Warning is a finding with which it may work badly, or some configs not at all.
	Warning Severity = "warning"
	// Note says what could not be examined.
	Note Severity = "note"
)

var bySeverity = []Severity{Error, Warning, Note}

// Finding is one thing that is amiss. Scripts depend on its keys, and on its ID.
type Finding struct {
	ID       string   `json:"id"`
	Severity Severity `json:"severity"`
	Message  string   `json:"message"`
	Remedy   string   `json:"remedy"`
	// Commands carry out the remedy, in a root shell.
	Commands []string `json:"commands,omitempty"`
}

// Findings come with the errors first.
type Findings []Finding

// Examine looks at this host.
func Examine(ctx context.Context, subject Subject) Findings {
	return subject.judge(gather(ctx, subject))
}

func (s Subject) judge(host facts) Findings {
	judges := []func(facts) Findings{s.judgePrograms, s.judgeNeighbours, s.judgePorts, s.judgeSubnets, judgeGaps}
	if !s.SharedKernel {
		judges = append(judges, s.judgeFirewall, s.judgeKernel, judgeCgroups, judgeSwap, s.judgeClock, judgeDisks)
	}
	all := Findings{}
	for _, judge := range judges {
		all = append(all, judge(host)...)
	}
	slices.SortStableFunc(all, func(a, b Finding) int {
		return cmp.Compare(slices.Index(bySeverity, a.Severity), slices.Index(bySeverity, b.Severity))
	})
	return all
}

// Errors returns the findings with which a node cannot work.
func (f Findings) Errors() Findings {
	return slices.DeleteFunc(slices.Clone(f), func(finding Finding) bool { return finding.Severity != Error })
}

// Print writes the findings for a person to read.
func (f Findings) Print(w io.Writer) {
	var text strings.Builder
	for _, finding := range f {
		fmt.Fprintf(&text, "%-8s %s\n%8s %s\n", finding.Severity+":", finding.Message, "", finding.Remedy)
		for _, command := range finding.Commands {
			fmt.Fprintf(&text, "%10s %s\n", "", command)
		}
	}
	fmt.Fprint(w, text.String())
}

// A use is a part of the node that only some configs have.
type use struct {
	by     string
	wanted func(*config.Model) bool
}

var (
	anyNode      = use{by: "every node"}
	controlPlane = use{"a control plane", func(m *config.Model) bool { return m.ControlPlane != nil }}
	podNetwork   = use{"the built-in pod network", func(m *config.Model) bool { return m.Network.CNI == constants.FlannelCNI }}
	kubeSpan     = use{"KubeSpan", func(m *config.Model) bool { return m.KubeSpan != nil }}
)

// weigh returns how bad it is that a part cannot work, and false if the node has no such part.
func (s Subject) weigh(u use) (Severity, bool) {
	switch {
	case u.wanted == nil:
		return Error, true
	case s.Model == nil:
		return Warning, true
	default:
		return Error, u.wanted(s.Model)
	}
}

func judgeGaps(host facts) Findings {
	var found Findings
	if !host.root {
		found = append(found, Finding{
			ID: "not-root", Severity: Note, Message: "without root, the firewall, the owners of ports and other clusters' data cannot be examined",
			Remedy: "run 'thole doctor' again as root",
		})
	}
	if len(host.gaps) > 0 {
		found = append(found, Finding{
			ID: "not-examined", Severity: Note, Message: "not everything could be examined: " + strings.Join(host.gaps, "; "),
			Remedy: "check that by hand, or run 'thole doctor' on the host itself if this is a container",
		})
	}
	return found
}
