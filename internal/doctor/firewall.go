//go:build linux

package doctor

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/tholepin/thole/internal/host/firewall"
	"github.com/tholepin/thole/internal/render"
)

// FirewallID is the ID of the findings about a host firewall that blocks the node's traffic.
const FirewallID = "firewall"

func (s Subject) findBlockingFirewalls() ([]firewall.Blocker, error) {
	node := &render.Node{Model: cmp.Or(s.Model, defaultWorker)}
	return firewall.Blockers(append(node.FirewallRules(), node.PeerFirewallRules(firewall.UplinkSubnets())...))
}

// checkFirewall never reports an Error, because a rule that Thole cannot parse may let
// the traffic through.
func (s Subject) checkFirewall(host facts) Findings {
	var found Findings
	for _, blocker := range host.blockers {
		var blocked []string
		for _, opening := range blocker.Blocked {
			blocked = append(blocked, opening.String())
		}
		finding := Finding{
			ID: FirewallID, Severity: Warning, Message: fmt.Sprintf("%s blocks %s", blocker.Firewall, strings.Join(blocked, ", ")),
			Remedy: "install with --open-firewall, or run:", Commands: blocker.Commands,
		}
		if blocker.Manual {
			finding.Severity, finding.Remedy = Note, "make sure that it does; Thole never edits such a chain. To accept all of it, run:"
			finding.Message = fmt.Sprintf("%s drops by default, and must accept %s", blocker.Firewall, strings.Join(blocked, ", "))
		}
		if s.Model == nil {
			finding.Message += " (for a worker with the default subnets, as there is no config)"
		}
		found = append(found, finding)
	}
	return found
}
