//go:build linux

package doctor

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/tholepin/thole/internal/host/firewall"
	"github.com/tholepin/thole/internal/render"
)

// FirewallID is the ID of the findings that a firewall of the host's is in the way.
const FirewallID = "firewall"

func (s Subject) findObstacles() ([]firewall.Obstacle, error) {
	node := &render.Node{Model: cmp.Or(s.Model, defaultWorker)}
	return firewall.Obstacles(append(node.Openings(), node.PeerOpenings(firewall.Neighbours())...))
}

// judgeFirewall finds no error, as a rule that Thole cannot read may let the traffic through.
func (s Subject) judgeFirewall(host facts) Findings {
	var found Findings
	for _, obstacle := range host.obstacles {
		var blocked []string
		for _, opening := range obstacle.Blocked {
			blocked = append(blocked, opening.String())
		}
		finding := Finding{
			ID: FirewallID, Severity: Warning, Message: fmt.Sprintf("%s blocks %s", obstacle.Firewall, strings.Join(blocked, ", ")),
			Remedy: "install with --open-firewall, or run:", Commands: obstacle.Commands,
		}
		if obstacle.Manual {
			finding.Severity, finding.Remedy = Note, "make sure that it does; Thole never edits such a chain. To accept all of it, run:"
			finding.Message = fmt.Sprintf("%s drops by default, and must accept %s", obstacle.Firewall, strings.Join(blocked, ", "))
		}
		if s.Model == nil {
			finding.Message += " (for a worker with the default subnets, as there is no config)"
		}
		found = append(found, finding)
	}
	return found
}
