package render

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"

	"github.com/tholepin/thole/internal/config"
)

// flagPolicy says how a program's extraArgs combine with Thole's flags. A flag
// that is neither denied nor additive replaces the default.
type flagPolicy struct {
	// field is the program's extraArgs in the config.
	field string
	// denied maps a flag to the reason, which names what to use instead.
	denied map[string]string
	// additive flags are comma lists that keep their default items.
	additive []string
}

var flagName = regexp.MustCompile(`^[A-Za-z0-9][\w.-]*$`)

// merge returns the flags, sorted. An extra flag with no values removes the default.
func (p flagPolicy) merge(defaults map[string]string, extra config.Args, findings *config.Findings) []string {
	merged := config.Args{}
	for name, value := range defaults {
		merged[name] = []string{value}
	}

	for _, given := range slices.Sorted(maps.Keys(extra)) {
		// Kubernetes programs read an underscore in a flag's name as a dash.
		name, values, field := strings.ReplaceAll(given, "_", "-"), extra[given], p.field+"."+given
		switch reason, denied := p.denied[name]; {
		case !flagName.MatchString(name):
			findings.Refuse(p.field, "a key is a flag's bare name, with no leading dashes, spaces or \"=\"")
		case denied:
			findings.Refuse(field, "--%s cannot be set: %s", name, reason)
		case slices.ContainsFunc(values, func(value string) bool { return strings.ContainsRune(value, 0) }):
			findings.Refuse(field, "a flag cannot contain a NUL character")
		case slices.Contains(p.additive, name):
			merged[name] = []string{addItems(defaults[name], values)}
		default:
			merged[name] = values
		}
	}

	var flags []string
	for _, name := range slices.Sorted(maps.Keys(merged)) {
		for _, value := range merged[name] {
			flags = append(flags, "--"+name+"="+value)
		}
	}
	return flags
}

// addItems puts the defaults that the user did not mention before the user's
// items, whose order is kept because it can matter.
func addItems(defaults string, given []string) string {
	items := splitList(given...)
	missing := slices.DeleteFunc(splitList(defaults), func(item string) bool {
		return slices.ContainsFunc(items, func(other string) bool { return itemName(other) == itemName(item) })
	})
	return strings.Join(append(missing, items...), ",")
}

// itemName returns the name in a list item: "Gate" for "Gate=false", "controller" for "-controller".
func itemName(item string) string {
	name, _, _ := strings.Cut(strings.TrimPrefix(item, "-"), "=")
	return name
}

func splitList(lists ...string) []string {
	var items []string
	for item := range strings.SplitSeq(strings.Join(lists, ","), ",") {
		if item = strings.TrimSpace(item); item != "" && !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	return items
}

// deny builds a policy's denied flags from reasons and the flags they cover.
func deny(reasons map[string][]string) map[string]string {
	denied := map[string]string{}
	for reason, flags := range reasons {
		for _, flag := range flags {
			denied[flag] = reason
		}
	}
	return denied
}

func specArgs(args config.Args) map[string]k8s.ArgValues {
	spec := map[string]k8s.ArgValues{}
	for name, values := range args {
		spec[name] = k8s.ArgValues{Values: values}
	}
	return spec
}

func plainArgs(spec map[string]k8s.ArgValues) config.Args {
	args := config.Args{}
	for name, values := range spec {
		args[name] = values.Values
	}
	return args
}
