package firewall

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/tholepin/thole/internal/host/command"
	"github.com/tholepin/thole/internal/hostspec"
)

const ufwTool = "ufw"

// ufwSettings is ufw's configuration. It is read from ufw's files, since each run of
// ufw takes a third of a second.
type ufwSettings struct {
	enabled, ipv6            bool
	dropsInput, dropsForward bool
	// tuples are the fields of ufw's "### tuple ###" lines, one for each rule.
	tuples [][]string
}

func readUFW() ufwSettings {
	var text []byte
	for _, path := range []string{"/etc/default/ufw", "/etc/ufw/ufw.conf", "/etc/ufw/user.rules", "/etc/ufw/user6.rules"} {
		content, _ := os.ReadFile(path) // A missing file means that ufw is not set up.
		text = append(append(text, content...), '\n')
	}
	settings := parseUFW(string(text))
	// The settings stay on disk after ufw's package is removed.
	settings.enabled = settings.enabled && command.Exists(ufwTool)
	return settings
}

func parseUFW(text string) ufwSettings {
	var settings ufwSettings
	values := map[string]string{}
	for line := range strings.Lines(text) {
		if tuple, is := strings.CutPrefix(line, "### tuple ### "); is {
			tuple, _, _ = strings.Cut(tuple, " comment=")
			settings.tuples = append(settings.tuples, strings.Fields(tuple))
		} else if name, value, is := strings.Cut(line, "="); is {
			values[name] = strings.ToLower(strings.Trim(value, "\"' \n"))
		}
	}
	settings.enabled, settings.ipv6 = values["ENABLED"] == "yes", values["IPV6"] == "yes"
	settings.dropsInput, settings.dropsForward = values["DEFAULT_INPUT_POLICY"] != "accept", values["DEFAULT_FORWARD_POLICY"] != "accept"
	return settings
}

func (s ufwSettings) rules(openings []hostspec.Opening) []Rule {
	var rules []Rule
	for _, o := range openings {
		if (o.Forward && s.dropsForward || !o.Forward && s.dropsInput) && (s.ipv6 || o.InFamily(true)) {
			rules = append(rules, Rule{Tool: ufwTool, Opening: o})
		}
	}
	return rules
}

func (s ufwSettings) allows(wanted hostspec.Opening) (bool, error) {
	for _, tuple := range s.tuples {
		switch action, o, relevant := parseTuple(tuple, wanted); {
		case !relevant:
		case (action == "allow" || action == "limit") && o.Covers(wanted):
			return true, nil
		case o == wanted:
			// Adding Thole's rule would make ufw replace this one of the administrator's.
			return false, fmt.Errorf("ufw has a rule to %s %s; delete it, or open the firewall by hand", action, wanted)
		}
	}
	return false, nil
}

// parseTuple parses one of ufw's rules. Its fields are: action, protocol, port,
// destination, source port, source, optionally two applications, and the direction
// with its link.
func parseTuple(tuple []string, wanted hostspec.Opening) (action string, o hostspec.Opening, relevant bool) {
	if len(tuple) < 7 || tuple[4] != "any" {
		return "", o, false
	}
	action, o.Forward = strings.CutPrefix(tuple[0], "route:")
	action, _, _ = strings.Cut(action, "_")
	if tuple[1] != "any" {
		o.Protocol = tuple[1]
	}
	if tuple[2] != "any" {
		o.Port = wanted.Port
	}
	direction, link, _ := strings.Cut(tuple[len(tuple)-1], "_")
	to, ok1 := parseSubnet(tuple[3])
	from, ok2 := parseSubnet(tuple[5])
	o.Link, o.To, o.From = link, to, from
	return action, o, ok1 && ok2 && direction == "in" && wanted.InFamily(!strings.Contains(tuple[5], ":")) &&
		(tuple[2] == "any" || listsPort(tuple[2], wanted.Port))
}

type ufw struct{}

func (ufw) match(o hostspec.Opening) []string {
	if o.Port != 0 && o == (hostspec.Opening{Protocol: o.Protocol, Port: o.Port}) {
		return []string{o.PortAndProtocol()}
	}
	return slices.Concat(
		when(o.Link != "", "in", "on", o.Link),
		when(o.From.IsValid(), "from", o.From.String()),
		when(o.To.IsValid(), "to", o.To.String()),
		when(o.Port != 0 && !o.To.IsValid(), "to", "any"),
		when(o.Port != 0, "port", strconv.Itoa(int(o.Port)), "proto", o.Protocol),
	)
}

func (u ufw) addArgs(r Rule) []string {
	return slices.Concat(when(r.Opening.Forward, "route"), []string{"allow"}, u.match(r.Opening), []string{"comment", comment})
}

func (ufw) inEffect(r Rule) (bool, error) { return readUFW().allows(r.Opening) }

// remove succeeds if the rule is already gone, as ufw does.
func (u ufw) remove(r Rule) error {
	_, err := command.Run(ufwTool, slices.Concat(when(r.Opening.Forward, "route"), []string{"delete", "allow"}, u.match(r.Opening))...)
	return err
}
