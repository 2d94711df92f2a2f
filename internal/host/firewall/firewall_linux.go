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
)

// comment marks Thole's rules for the owner, where a firewall has comments.
const comment = "thole"

// Rule is an opening in one firewall.
type Rule struct {
	// Tool is ufw, firewall-cmd, or one of the iptables programs.
	Tool string `json:"tool"`
	// Place is a zone or a chain.
	Place string `json:"place,omitempty"`
	// Permanent is for firewalld, which keeps apart what it runs and what it loads.
	Permanent bool    `json:"permanent,omitempty"`
	Opening   Opening `json:"opening"`
}

// dialect is how one firewall is spoken to.
type dialect interface {
	adding(Rule) []string
	holds(Rule) (bool, error)
	remove(Rule) error
}

func (r Rule) dialect() dialect {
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
	return command.Line(append([]string{r.Tool}, r.dialect().adding(r)...)...)
}

// Holds reports whether the firewall has the rule, or one that makes it needless.
func (r Rule) Holds() (bool, error) { return r.dialect().holds(r) }

// Add adds the rule.
func (r Rule) Add() error {
	_, err := command.Run(r.Tool, r.dialect().adding(r)...)
	return err
}

// Remove deletes the rule, if it and its firewall are still there.
func (r Rule) Remove() error {
	if !command.Exists(r.Tool) {
		return nil
	}
	return r.dialect().remove(r)
}

// Filter is one kind of firewall, whether or not the host runs it.
type Filter struct {
	Name string
	// State changes when its rules, or whether they hold, may have.
	State string

	rules func([]Opening) ([]Rule, error)
}

// Filters is cheap enough to poll, which the firewalls' own tools are not.
func Filters() []Filter {
	settings := readUFW()
	// Whoever runs ufw has left the chains of iptables to it.
	if settings.enabled {
		rules := func(openings []Opening) ([]Rule, error) { return settings.rules(openings), nil }
		return []Filter{{Name: "ufw", State: fmt.Sprint(settings), rules: rules}, {Name: "firewalld"}, {Name: "iptables"}}
	}
	return []Filter{
		{Name: "ufw"},
		{Name: "firewalld", State: strconv.FormatBool(nft.Exists(firewalldTable)), rules: firewalldRules},
		{Name: "iptables", State: "chains " + iptablesState(), rules: iptablesRules},
	}
}

// Rules returns a rule for each of the openings that the firewall drops by default.
func (f Filter) Rules(openings []Opening) ([]Rule, error) {
	if f.rules == nil || len(openings) == 0 {
		return nil, nil
	}
	return f.rules(openings)
}

// Rules returns those of every Filter.
func Rules(openings []Opening) ([]Rule, error) {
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

// Obstacle is a firewall that is in the node's way.
type Obstacle struct {
	// Firewall is "ufw", "firewalld", "Docker", "iptables", or names a chain of nftables.
	Firewall string
	Blocked  []Opening
	// Commands open it, when run as root.
	Commands []string
	// Manual is true of the owner's own nftables chains. Thole sees only that they
	// drop by default, and never edits them.
	Manual bool
}

// Obstacles returns the firewalls that keep some of the openings shut. It changes
// nothing, and needs root.
func Obstacles(openings []Opening) ([]Obstacle, error) {
	rules, err := Rules(openings)
	errs := []error{err}
	var all []Obstacle
	for _, rule := range rules {
		open, err := rule.Holds()
		if errs = append(errs, err); open || err != nil {
			continue
		}
		i := slices.IndexFunc(all, func(o Obstacle) bool { return o.Firewall == rule.firewall() })
		if i < 0 {
			i, all = len(all), append(all, Obstacle{Firewall: rule.firewall()})
		}
		if all[i].Commands = append(all[i].Commands, rule.String()); !slices.Contains(all[i].Blocked, rule.Opening) {
			all[i].Blocked = append(all[i].Blocked, rule.Opening)
		}
	}
	own, err := nftablesObstacles(openings)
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

// Neighbours returns the subnets of the default route's links, which is where the
// other nodes are likely to be while they are not known.
func Neighbours() []netip.Prefix {
	var subnets []netip.Prefix
	for _, link := range uplinks() {
		for _, address := range link.Addresses {
			subnets = append(subnets, address.Masked())
		}
	}
	return slices.Compact(subnets)
}

func uplinks() []links.Link {
	all, _ := links.List() // Callers have a default.
	return slices.DeleteFunc(all, func(link links.Link) bool { return !link.Default })
}

// when returns the words if they apply.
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
