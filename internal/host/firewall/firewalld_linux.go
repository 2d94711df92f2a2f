package firewall

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/tholepin/thole/internal/host/command"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/hostspec"
)

const (
	firewalldTool  = "firewall-cmd"
	firewalldTable = "firewalld"
	trustedZone    = "trusted"
)

func firewalldRuns() bool {
	if !files.Exists("/run/firewalld") {
		return false
	}
	_, err := askFirewalld("getDefaultZone")
	return err == nil
}

func firewalldRules(openings []hostspec.Opening) ([]Rule, error) {
	if !firewalldRuns() {
		return nil, nil
	}
	fallback, err := askFirewalld("getDefaultZone")
	if err != nil {
		return nil, err
	}
	var zones []string
	for _, link := range uplinks() {
		zone, err := askFirewalld("zone.getZoneOfInterface", link.Name)
		if err != nil {
			return nil, err
		}
		// The default zone applies to a link that is in no zone.
		zones = append(zones, cmp.Or(zone, fallback))
	}
	if len(zones) == 0 {
		zones = []string{fallback}
	}
	slices.Sort(zones)
	return zoneRules(openings, slices.Compact(zones)), nil
}

// FirewalldRemedy returns the command that makes firewalld forward a subnet's traffic, or "" if it
// does already, does not run, or cannot be asked.
func FirewalldRemedy(subnet netip.Prefix) string {
	if !firewalldRuns() {
		return ""
	}
	return firewalldRemedy(subnet, Rule.InEffect)
}

func firewalldRemedy(subnet netip.Prefix, inEffect func(Rule) (bool, error)) string {
	rule := Rule{Tool: firewalldTool, Place: trustedZone, Opening: hostspec.Opening{From: subnet}}
	if trusted, err := inEffect(rule); trusted || err != nil {
		return ""
	}
	return rule.String()
}

// zoneRules returns the firewalld rules for the openings. Forwarding needs none:
// firewalld forwards traffic from a trusted source, and traffic that a Service has
// redirected.
func zoneRules(openings []hostspec.Opening, zones []string) []Rule {
	zones = slices.DeleteFunc(zones, func(zone string) bool { return zone == trustedZone })
	var rules []Rule
	for _, o := range openings {
		places := zones
		if o.Port == 0 {
			places = when(!o.Forward, trustedZone)
		}
		for _, zone := range places {
			// Add both a runtime and a permanent rule. That avoids a reload, which would drop the
			// administrator's runtime-only changes.
			rules = append(rules, Rule{Tool: firewalldTool, Place: zone, Opening: o}, Rule{Tool: firewalldTool, Place: zone, Opening: o, Permanent: true})
		}
	}
	return rules
}

type firewalld struct{}

func (firewalld) setting(o hostspec.Opening) string {
	switch {
	case o.Link != "":
		return "interface=" + o.Link
	case o.Port == 0:
		return "source=" + o.From.String()
	case !o.From.IsValid():
		return "port=" + o.PortAndProtocol()
	}
	return "rich-rule=" + richRule(o)
}

func richRule(o hostspec.Opening) string {
	family := "ipv6"
	if o.From.Addr().Is4() {
		family = "ipv4"
	}
	return fmt.Sprintf(`rule family="%s" source address="%s" port port="%d" protocol="%s" accept`, family, o.From, o.Port, o.Protocol)
}

func (f firewalld) args(verb string, r Rule) []string {
	return append(when(r.Permanent, "--permanent"), "--zone="+r.Place, "--"+verb+"-"+f.setting(r.Opening))
}

func (f firewalld) addArgs(r Rule) []string { return f.args("add", r) }

func (f firewalld) inEffect(r Rule) (open bool, err error) {
	err = f.call("query", r, &open)
	return open, err
}

func (f firewalld) remove(r Rule) error {
	failure := f.call("remove", r, nil)
	switch {
	case failure == nil:
		return nil
	case firewalldRuns():
		// The removal also fails if the zone is gone, so it is an error only if the rule is
		// still there.
		if open, _ := f.inEffect(r); open {
			return failure
		}
		return nil
	case r.Permanent:
		r.Permanent = false
		if _, err := command.Run("firewall-offline-cmd", f.args("query", r)...); err != nil {
			return nil
		}
		_, err := command.Run("firewall-offline-cmd", f.args("remove", r)...)
		return err
	default:
		return nil
	}
}
