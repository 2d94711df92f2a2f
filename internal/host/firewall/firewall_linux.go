// Package firewall finds the host's firewalls that would drop a node's packets, and
// adds rules to them with their own tools.
//
// An nftables table of Thole's own would not work, because a drop in any table is
// final. The administrator's rules are never changed or widened: a port that they have
// opened to some sources counts as open.
package firewall

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/tholepin/thole/internal/host/command"
	"github.com/tholepin/thole/internal/host/links"
	"github.com/tholepin/thole/internal/host/nft"
	"github.com/tholepin/thole/internal/hostspec"
)

// comment marks Thole's rules for the host's administrator, in firewalls that support
// comments.
const comment = "thole"

// Rule is the rule that allows an Opening in one firewall.
type Rule struct {
	// Tool is ufw, firewall-cmd, or one of the iptables programs.
	Tool string `json:"tool"`
	// Place is a firewalld zone or an iptables chain.
	Place string `json:"place,omitempty"`
	// Permanent selects firewalld's permanent configuration instead of its runtime one.
	Permanent bool             `json:"permanent,omitempty"`
	Opening   hostspec.Opening `json:"opening"`
}

// driver adds, finds and removes rules with one firewall's tool.
type driver interface {
	addArgs(Rule) []string
	inEffect(Rule) (bool, error)
	remove(Rule) error
}

func (r Rule) driver() driver {
	switch r.Tool {
	case ufwTool:
		return ufw{}
	case firewalldTool:
		return firewalld{}
	default:
		return iptables{}
	}
}

// String returns the command that adds the rule.
func (r Rule) String() string {
	return command.Line(append([]string{r.Tool}, r.driver().addArgs(r)...)...)
}

// InEffect reports whether the firewall has the rule, or another that makes it unnecessary.
func (r Rule) InEffect() (bool, error) { return r.driver().inEffect(r) }

// Add adds the rule.
func (r Rule) Add() error {
	if r.Tool == firewalldTool {
		return firewalld{}.call("add", r, nil)
	}
	_, err := command.Run(r.Tool, r.driver().addArgs(r)...)
	return err
}

// Remove deletes the rule, if it and its firewall are still there.
func (r Rule) Remove() error {
	if !command.Exists(r.Tool) {
		return nil
	}
	return r.driver().remove(r)
}

// Filter is one kind of firewall, whether or not the host runs it.
type Filter struct {
	Name string
	// State is a fingerprint that changes when the rules needed, or the rules in effect,
	// may have changed.
	State string

	rules func([]hostspec.Opening) ([]Rule, error)
}

// Filters returns every kind of firewall with its current State. It is cheap enough to
// poll, unlike running ufw or firewall-cmd.
func Filters() []Filter {
	settings := readUFW()
	// An enabled ufw manages the iptables chains, so rules go through it alone.
	if settings.enabled {
		rules := func(openings []hostspec.Opening) ([]Rule, error) { return settings.rules(openings), nil }
		return []Filter{{Name: "ufw", State: fmt.Sprint(settings), rules: rules}, {Name: "firewalld"}, {Name: "iptables"}}
	}
	return []Filter{
		{Name: "ufw"},
		{Name: "firewalld", State: strconv.FormatBool(nft.Exists(firewalldTable)), rules: firewalldRules},
		{Name: "iptables", State: "chains " + iptablesState(), rules: iptablesRules},
	}
}

// Rules returns a rule for each of the openings that the firewall drops by default.
func (f Filter) Rules(openings []hostspec.Opening) ([]Rule, error) {
	if f.rules == nil || len(openings) == 0 {
		return nil, nil
	}
	return f.rules(openings)
}

// Rules returns the rules that the openings need in all of the host's firewalls.
func Rules(openings []hostspec.Opening) ([]Rule, error) {
	var (
		all  []Rule
		errs []error
	)
	for _, filter := range Filters() {
		rules, err := filter.Rules(openings)
		all, errs = append(all, rules...), append(errs, err)
	}
	return all, errors.Join(errs...)
}

// Blocker is a firewall that blocks traffic which the node needs.
type Blocker struct {
	// Firewall is "ufw", "firewalld", "Docker", "iptables", or names a chain of nftables.
	Firewall string
	Blocked  []hostspec.Opening
	// Commands, run as root, allow the blocked traffic.
	Commands []string
	// Manual is true for an nftables chain that the administrator wrote. Thole sees only
	// that it drops by default, and never edits it.
	Manual bool
}

// Blockers returns the firewalls that block some of the openings. It changes nothing,
// and needs root.
func Blockers(openings []hostspec.Opening) ([]Blocker, error) {
	rules, err := Rules(openings)
	errs := []error{err}
	var all []Blocker
	for _, rule := range rules {
		open, err := rule.InEffect()
		if errs = append(errs, err); open || err != nil {
			continue
		}
		i := slices.IndexFunc(all, func(o Blocker) bool { return o.Firewall == rule.firewall() })
		if i < 0 {
			i, all = len(all), append(all, Blocker{Firewall: rule.firewall()})
		}
		if all[i].Commands = append(all[i].Commands, rule.String()); !slices.Contains(all[i].Blocked, rule.Opening) {
			all[i].Blocked = append(all[i].Blocked, rule.Opening)
		}
	}
	own, err := nftablesBlockers(openings)
	return append(all, own...), errors.Join(append(errs, err)...)
}

func (r Rule) firewall() string {
	switch {
	case r.Tool == ufwTool:
		return "ufw"
	case r.Tool == firewalldTool:
		return "firewalld"
	case r.Place == dockerChain:
		return "Docker"
	default:
		return "iptables"
	}
}

// UplinkSubnets returns the subnets of the links with a default route. They are the
// best guess at where the other nodes are, until those are known.
func UplinkSubnets() []netip.Prefix {
	var subnets []netip.Prefix
	for _, link := range uplinks() {
		for _, address := range link.Addresses {
			subnets = append(subnets, address.Masked())
		}
	}
	return slices.Compact(subnets)
}

func uplinks() []links.Link {
	all, _ := links.List() // Callers handle an empty list.
	return slices.DeleteFunc(all, func(link links.Link) bool { return !link.Default })
}

// when returns words if applies is true, and nil otherwise.
func when(applies bool, words ...string) []string {
	if applies {
		return words
	}
	return nil
}

// listsPort reports whether a list such as "22,8000:8100" has a port.
func listsPort(list string, port uint16) bool {
	for item := range strings.SplitSeq(list, ",") {
		first, last, isRange := strings.Cut(item, ":")
		if !isRange {
			last = first
		}
		low, err1 := strconv.Atoi(first)
		high, err2 := strconv.Atoi(last)
		if err1 == nil && err2 == nil && low <= int(port) && int(port) <= high {
			return true
		}
	}
	return false
}

// parseSubnet parses an address or a subnet. It returns the zero Prefix for a /0,
// which matches everything.
func parseSubnet(text string) (subnet netip.Prefix, ok bool) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(addr, addr.BitLen()), true
	}
	subnet, err := netip.ParsePrefix(text)
	if err != nil || subnet.Bits() == 0 {
		return netip.Prefix{}, err == nil
	}
	return subnet, true
}
