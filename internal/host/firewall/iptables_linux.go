package firewall

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/tholepin/thole/internal/host/command"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/hostspec"
)

const (
	inputChain   = "INPUT"
	forwardChain = "FORWARD"
	// dockerChain is the chain that Docker reserves for other programs' rules.
	dockerChain = "DOCKER-USER"
)

// Backends returns an iptables program for each address family and back end that may
// have rules.
func Backends() []string {
	var tools []string
	for _, family := range []string{"ip", "ip6"} {
		if family == "ip6" && !files.Exists("/proc/net/if_inet6") {
			continue
		}
		wanted := []string{family + "tables-nft"}
		// Use the legacy back end only if it has tables already: merely listing one would create it.
		if tables, _ := os.ReadFile("/proc/net/" + family + "_tables_names"); len(tables) > 0 {
			wanted = append(wanted, family+"tables-legacy")
		}
		for _, tool := range wanted {
			if command.Exists(tool) {
				tools = append(tools, tool)
			} else if command.Exists(family + "tables") {
				tools = append(tools, family+"tables")
			}
		}
	}
	return slices.Compact(tools)
}

func iptablesState() string {
	var state strings.Builder
	for _, tool := range Backends() {
		listing, _ := command.Run(tool, "-w", "-S") // iptablesRules reports a failure.
		for line := range strings.Lines(listing) {
			if words := strings.Fields(line); len(words) > 1 && slices.Contains([]string{inputChain, forwardChain, dockerChain}, words[1]) {
				state.WriteString(line)
			}
		}
	}
	return state.String()
}

func iptablesRules(openings []hostspec.Opening) ([]Rule, error) {
	var (
		rules []Rule
		errs  []error
	)
	for _, tool := range Backends() {
		listing, err := command.Run(tool, "-w", "-S")
		// "incompatible" is not a failure: it means that the table was written with nft, and
		// iptables cannot show it.
		if err != nil && !strings.Contains(err.Error(), "incompatible") {
			errs = append(errs, err)
		}
		rules = append(rules, chainRules(tool, listing, openings)...)
	}
	return rules, errors.Join(errs...)
}

func chainRules(tool, listing string, openings []hostspec.Opening) []Rule {
	lines := strings.Split(listing, "\n")
	drops := func(chain string) bool {
		return slices.ContainsFunc(lines, func(line string) bool {
			return line == "-P "+chain+" DROP" || line == "-A "+chain+" -j DROP" || strings.HasPrefix(line, "-A "+chain+" -j REJECT")
		})
	}
	// With its iptables back end, firewalld ends INPUT and FORWARD with a rejection.
	// firewalldRules deals with that.
	zoned := slices.Contains(lines, "-N INPUT_ZONES")
	var rules []Rule
	for _, o := range openings {
		switch {
		case !o.InFamily(!strings.HasPrefix(tool, "ip6")):
		case !o.Forward && drops(inputChain) && !zoned:
			rules = append(rules, Rule{Tool: tool, Place: inputChain, Opening: o})
		case o.Forward && drops(forwardChain) && slices.Contains(lines, "-N "+dockerChain):
			rules = append(rules, Rule{Tool: tool, Place: dockerChain, Opening: o})
		case o.Forward && drops(forwardChain) && !zoned:
			rules = append(rules, Rule{Tool: tool, Place: forwardChain, Opening: o})
		}
	}
	return rules
}

// accepts reports whether a chain has a rule for the opening.
func accepts(listing, chain string, wanted hostspec.Opening) bool {
	for line := range strings.Lines(listing) {
		match, isAccept := strings.CutSuffix(strings.TrimSpace(line), " -j ACCEPT")
		if match, inChain := strings.CutPrefix(match+" ", "-A "+chain+" "); isAccept && inChain {
			if o, understood := parseMatch(strings.Fields(match), wanted); understood && o.Covers(wanted) {
				return true
			}
		}
	}
	return false
}

func parseMatch(words []string, wanted hostspec.Opening) (o hostspec.Opening, understood bool) {
	o.Forward, understood = wanted.Forward, len(words)%2 == 0
	for i := 0; understood && i < len(words); i += 2 {
		switch value := words[i+1]; words[i] {
		case "-m", "--comment":
		case "-i":
			o.Link = value
		case "-p":
			o.Protocol = value
		case "-s":
			o.From, understood = parseSubnet(value)
		case "-d":
			o.To, understood = parseSubnet(value)
		case "--dport", "--dports":
			o.Port, understood = wanted.Port, listsPort(value, wanted.Port)
		case "--state", "--ctstate":
			understood = strings.Contains(value, "NEW")
		default:
			understood = false
		}
	}
	return o, understood
}

type iptables struct{}

func (iptables) args(verb string, r Rule) []string {
	o := r.Opening
	return slices.Concat(
		[]string{"-w", verb, r.Place},
		when(o.Link != "", "-i", o.Link),
		when(o.From.IsValid(), "-s", o.From.String()),
		when(o.To.IsValid(), "-d", o.To.String()),
		when(o.Port != 0, "-p", o.Protocol, "--dport", strconv.Itoa(int(o.Port))),
		[]string{"-m", "comment", "--comment", comment, "-j", "ACCEPT"},
	)
}

func (t iptables) addArgs(r Rule) []string { return t.args("-I", r) }

func (iptables) inEffect(r Rule) (bool, error) {
	listing, err := command.Run(r.Tool, "-w", "-S")
	return accepts(listing, r.Place, r.Opening), err
}

func (t iptables) remove(r Rule) error {
	// The rule, and even its chain, may be gone after a reboot. That is an error only if
	// iptables itself fails.
	if _, err := command.Run(r.Tool, t.args("-C", r)...); err != nil {
		_, err = t.inEffect(r)
		return err
	}
	_, err := command.Run(r.Tool, t.args("-D", r)...)
	return err
}
