//go:build e2e && long

// Package plan_test times "thole plan" for one node and for ten.
package plan_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

const runs = 21

func TestPlan(t *testing.T) {
	c := harness.Create(t, localcluster.Options{Name: "plan", Workers: 9, NoConfig: true})
	path := filepath.Join(t.TempDir(), "cluster.yaml")
	write := func(nodes int, label string) {
		text := fmt.Sprintf(`name: bench
endpoint: https://%s:6443
kubernetesVersion: %s
patches:
  # The disk may be nearly full by percentage.
  - machine: {nodeLabels: {a: %s}, kubelet: {extraConfig: {imageGCHighThresholdPercent: 100, evictionHard: {nodefs.available: 0%%, imagefs.available: 0%%}}}}
nodes:
  - {address: %[1]s, role: controlplane}
`, c.IPs[0], release.KubernetesVersion, label)
		for _, ip := range c.IPs[1:nodes] {
			text += "  - {address: " + ip + ", role: worker}\n"
		}
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	}
	median := func(want string) time.Duration {
		var times []time.Duration
		for range runs {
			start := time.Now()
			output, _, _ := harness.Program("thole", "plan", "--file", path).Outputs()
			times = append(times, time.Since(start))
			require.Contains(t, output, want)
		}
		slices.Sort(times)
		return times[runs/2].Round(time.Millisecond)
	}

	var unchanged, changed []time.Duration
	for _, nodes := range []int{1, 10} {
		write(nodes, "before")
		harness.Program("thole", "apply", "--yes", "--file", path).Run(t)
		unchanged = append(unchanged, median("Nothing to do"))
		write(nodes, "after")
		changed = append(changed, median("would change"))
	}
	for name, times := range map[string][]time.Duration{"nothing to do": unchanged, "a change to every node": changed} {
		t.Logf("plan with %s: %s for one node, %s for ten, ratio %.2f", name, times[0], times[1], float64(times[1])/float64(times[0]))
	}
}
