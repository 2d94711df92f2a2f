package openfirewall

import (
	"github.com/tholepin/thole/internal/host/firewall"
	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/hostspec"
)

// hostFirewall reads and changes the host's firewalls.
type hostFirewall interface {
	Filters() []firewall.Filter
	// Open adds the rules that the openings need in one filter, and removes the owner's others.
	Open(filter firewall.Filter, owner string, openings []hostspec.Opening) error
	// UndoAll removes the rules of every owner.
	UndoAll() error
}

// recordedFirewall is the real hostFirewall, which makes its changes through a ledger.
type recordedFirewall struct{ *ledger.Ledger }

func (recordedFirewall) Filters() []firewall.Filter { return firewall.Filters() }

func (f recordedFirewall) Open(filter firewall.Filter, owner string, openings []hostspec.Opening) error {
	rules, err := filter.Rules(openings)
	if err != nil {
		return err
	}
	var changes []ledger.Change
	for _, rule := range rules {
		changes = append(changes, ledger.AddFirewallRule(rule))
	}
	return f.Converge(owner, changes...)
}
