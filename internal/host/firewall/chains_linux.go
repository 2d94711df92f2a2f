package firewall

import (
	"errors"
	"slices"
	"strings"

	"github.com/tholepin/thole/internal/host/command"
)

// Chains returns the iptables chains whose names begin with a prefix.
func Chains(prefix string) ([]string, error) {
	var (
		names []string
		errs  []error
	)
	for _, tool := range Backends() {
		saved, err := command.Run(tool + "-save")
		errs = append(errs, err)
		for line := range strings.Lines(saved) {
			if strings.HasPrefix(line, ":"+prefix) {
				names = append(names, strings.Fields(line)[0][1:])
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names), errors.Join(errs...)
}

// RemoveChains deletes the iptables chains whose names begin with a prefix, and the
// rules that jump to them.
func RemoveChains(prefix string) error {
	var errs []error
	for _, tool := range Backends() {
		saved, err := command.Run(tool + "-save")
		if script := removalScript(saved, prefix); script != "" {
			_, err = command.RunWithInput(script, tool+"-restore", "-w", "--noflush")
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// removalScript returns the iptables-restore input that deletes the chains with a
// prefix. It skips a table in which they still jump to a container's CNI-DN- chain,
// since Podman then uses them too.
func removalScript(saved, prefix string) string {
	var (
		script, jumps, flushes, deletions []string
		table                             string
		shared                            bool
	)
	for line := range strings.SplitSeq(saved, "\n") {
		switch words := strings.Fields(line); {
		case strings.HasPrefix(line, "*"):
			table, jumps, flushes, deletions, shared = line, nil, nil, nil, false
		case strings.HasPrefix(line, ":"+prefix):
			flushes, deletions = append(flushes, "-F "+words[0][1:]), append(deletions, "-X "+words[0][1:])
		case strings.HasPrefix(line, "-A "+prefix):
			shared = shared || strings.HasPrefix(words[len(words)-1], "CNI-DN-")
		case strings.HasPrefix(line, "-A ") && strings.HasPrefix(words[len(words)-1], prefix):
			jumps = append(jumps, "-D"+line[2:])
		case line == "COMMIT" && len(deletions) > 0 && !shared:
			script = slices.Concat(script, []string{table}, jumps, flushes, deletions, []string{"COMMIT\n"})
		}
	}
	return strings.Join(script, "\n")
}
