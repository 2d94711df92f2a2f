//go:build e2e

package harmful

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/test/e2e/harness"
)

// extraArgs has the patch that sets flags, for each program.
var extraArgs = map[string]string{
	"etcd":                    "cluster: {etcd: {extraArgs: {%s}}}",
	"kube-apiserver":          "cluster: {apiServer: {extraArgs: {%s}}}",
	"kube-controller-manager": "cluster: {controllerManager: {extraArgs: {%s}}}",
	"kube-proxy":              "cluster: {proxy: {extraArgs: {%s}}}",
	"kube-scheduler":          "cluster: {scheduler: {extraArgs: {%s}}}",
	"kubelet":                 "machine: {kubelet: {extraArgs: {%s}}}",
}

// numericFlag matches a flag that takes a number or a duration, in the help of Kubernetes's programs and of etcd.
var numericFlag = regexp.MustCompile(`(?m)^\s+--([a-z0-9-]+) (?:(?:duration|u?int\d*|float\d*)\s|'[1-9]\d*[smh]?'$)`)

// mistypedFlags returns changes that each give one flag of a running program a value of the wrong type.
func mistypedFlags(t *testing.T, c *harness.Cluster, r *rand.Rand, program string, count int) []Change {
	ip := c.IPs[0]
	pid := c.PIDs(t, ip, program)[0]
	stdout, stderr, _ := c.OnNode(ip, "/proc/"+pid+"/exe", "--help").Outputs() // Some exit with a failure after their help.
	flags := numericFlag.FindAllStringSubmatch(stdout+stderr, -1)
	require.GreaterOrEqual(t, len(flags), count, "%s: %s", program, stderr)

	var changes []Change
	for _, i := range r.Perm(len(flags))[:count] {
		value := oneOf(r, "many", "1.5.2", "10 minutes", "true", "1,000")
		changes = append(changes, Change{
			Name: program + " --" + flags[i][1] + " mistyped", Node: ip, Patch: fmt.Sprintf(extraArgs[program], fmt.Sprintf("%s: %q", flags[i][1], value)),
		})
	}
	return changes
}

func oneOf[T any](r *rand.Rand, values ...T) T { return values[r.IntN(len(values))] }
