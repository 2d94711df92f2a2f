//go:build linux

// Package doctor says what keeps a host from being a node, and what to do about it.
//
// It only reads. Facts are gathered first, and then checked by pure functions. A fact
// that cannot be read, for example without root, yields a Note and never an Error or a
// Warning. Nothing is reported that the agent fixes by itself, such as a module that
// is not loaded yet, nor are the ports, processes and data of Thole's own node.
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

// Subject describes the node that the host is checked for.
type Subject struct {
	// Model is nil if there is no config. The lack of something that only some configs
	// need is then a Warning.
	Model *config.Model
	// SharedKernel is true for a node of a local cluster. It skips the checks of the
	// underlying machine: firewall, kernel, cgroups, swap, clock and disks.
	SharedKernel bool
	// OpensFirewall is true if the agent adds the firewall rules that it needs, so that
	// they need no check.
	OpensFirewall bool
	// LocalClusters adds the checks for a host that may run local clusters and not be a node.
	LocalClusters bool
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
	// Warning is a finding with which the node may work badly, or some configs not at all.
	Warning Severity = "warning"
	// Note says what could not be examined.
	Note Severity = "note"
)

var bySeverity = []Severity{Error, Warning, Note}

// Finding is one problem with the host. Scripts depend on its JSON keys, and on its ID.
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

// Examine runs every check on this host.
func Examine(ctx context.Context, subject Subject) Findings {
	return subject.evaluate(gather(ctx, subject))
}

func (s Subject) evaluate(host facts) Findings {
	checks := []func(facts) Findings{s.checkPrograms, s.checkOtherInstalls, s.checkPorts, s.checkSubnets, s.checkResolver, s.checkLogins, s.checkUsers, checkUnread}
	if !s.SharedKernel {
		checks = append(checks, s.checkFirewall, s.checkKernel, checkCgroups, checkSwap, s.checkClock, checkDisks, checkSELinux, s.checkKubeProxy)
	}
	if s.LocalClusters && !host.installed {
		checks = append(checks, checkInotify)
	}
	all := Findings{}
	for _, check := range checks {
		all = append(all, check(host)...)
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

// nodePart is a part of a node that needs something from the host, and the test for
// whether a config enables it.
type nodePart struct {
	name   string
	wanted func(*config.Model) bool
}

var (
	anyNode      = nodePart{name: "every node"}
	controlPlane = nodePart{"a control plane", func(m *config.Model) bool { return m.ControlPlane != nil }}
	podNetwork   = nodePart{"the built-in pod network", func(m *config.Model) bool {
		return m.Network.CNI == constants.FlannelCNI || m.Network.CNI == config.ClusterCNI
	}}
	kubeSpan = nodePart{"KubeSpan", func(m *config.Model) bool { return m.KubeSpan != nil }}
)

// severityFor returns the severity of a finding that keeps a part from working, and
// false if the node has no such part.
func (s Subject) severityFor(part nodePart) (Severity, bool) {
	switch {
	case part.wanted == nil:
		return Error, true
	case s.Model == nil:
		return Warning, true
	default:
		return Error, part.wanted(s.Model)
	}
}

func checkUnread(host facts) Findings {
	var found Findings
	if !host.root {
		found = append(found, Finding{
			ID: "not-root", Severity: Note, Message: "without root, the firewall, the owners of ports and other clusters' data cannot be examined",
			Remedy: "run 'thole doctor' again as root",
		})
	}
	if len(host.unread) > 0 {
		found = append(found, Finding{
			ID: "not-examined", Severity: Note, Message: "not everything could be examined: " + strings.Join(host.unread, "; "),
			Remedy: "check that by hand, or run 'thole doctor' on the host itself if this is a container",
		})
	}
	return found
}
