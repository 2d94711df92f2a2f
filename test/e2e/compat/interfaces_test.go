//go:build e2e && long

package compat

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/test/e2e/harness"
)

func TestCommandsAndFlagsOfTheReleaseRemain(t *testing.T) {
	released := commandLine(t, "thole-release")
	require.Contains(t, released, "cluster create --workers")
	require.Contains(t, released, "health -o, --output")
	assert.Empty(t, missing(released, commandLine(t, "thole")))
}

var (
	commandName = regexp.MustCompile(`(?m)^  ([a-z-]+)  +[A-Z]`)
	flagName    = regexp.MustCompile(`(?m)^ +((?:-\w, )?--[a-z0-9-]+)`)
)

// commandLine lists the commands below one, and their flags, as their help names them.
func commandLine(t *testing.T, program string, command ...string) (found []string) {
	help := harness.Program(program, append(slices.Clone(command), "--help")...).Run(t)
	_, usage, _ := strings.Cut(help, "Usage:")
	for _, flag := range flagName.FindAllStringSubmatch(usage, -1) {
		found = append(found, strings.Join(command, " ")+" "+flag[1])
	}
	for _, name := range commandName.FindAllStringSubmatch(usage, -1) {
		found = append(found, commandLine(t, program, append(slices.Clone(command), name[1])...)...)
	}
	return found
}

// outputs lists what scripts can read from a program and from the nodes that it runs: the keys of
// its JSON with their types, the resource types with their aliases, and the keys of each resource.
func outputs(t *testing.T, c *harness.Cluster, program string) []string {
	found := map[string]bool{}
	collect := func(source string, command harness.Command) {
		// doctor exits 1 for a finding.
		text, stderr, _ := command.Outputs()
		for decoder := json.NewDecoder(strings.NewReader(text)); decoder.More(); {
			var value any
			require.NoError(t, decoder.Decode(&value), "%s: %s", source, stderr)
			addKeys(found, source, value)
		}
	}
	for _, args := range [][]string{{"version"}, {"doctor"}, {"health"}, {"cluster", "list"}} {
		command := c.Command("thole", append(args, "-o", "json")...)
		command.Args[0] = program
		collect(strings.Join(args, " "), command)
	}
	definitions := c.Talosctl(c.IPs[0], "get", "rd", "-o", "json").Run(t)
	for decoder := json.NewDecoder(strings.NewReader(definitions)); decoder.More(); {
		var definition struct {
			Spec struct {
				Type, DefaultNamespace string
				Aliases                []string
			}
		}
		require.NoError(t, decoder.Decode(&definition))
		kind := definition.Spec
		for _, alias := range append(kind.Aliases, kind.Type) {
			found[fmt.Sprintf("%s in %s is named %s", kind.Type, kind.DefaultNamespace, alias)] = true
		}
		collect(kind.Type, c.Talosctl(c.IPs[0], "get", kind.Type, "-o", "json"))
	}
	return slices.Sorted(maps.Keys(found))
}

func addKeys(found map[string]bool, path string, value any) {
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for key, item := range value {
			addKeys(found, path+"."+key, item)
		}
	case []any:
		for _, item := range value {
			addKeys(found, path+"[]", item)
		}
	default:
		found[fmt.Sprintf("%s %T", path, value)] = true
	}
}

func missing(released, current []string) []string {
	return slices.DeleteFunc(slices.Clone(released), func(item string) bool { return slices.Contains(current, item) })
}
