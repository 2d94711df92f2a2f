//go:build e2e

// Package harmful applies changes that would break a cluster, and checks that none does.
//
// The changes come from a seeded generator. One kind gives a flag that a program lists in
// its help a value of the wrong type. The other takes a field or flag that passes that
// check, and gives it a value with which the program crashes, or runs and is of no use.
package harmful

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/test/e2e/harness"
)

// Change is a harmful patch for one node.
type Change struct {
	Name, Node, Patch string
}

// limit is the time from a change to a running pod of a Deployment that was made after it.
const limit = 3 * time.Minute

// Try applies each change, checks that the cluster still works, and undoes the change.
// It stops at the first change that breaks the cluster.
func Try(t *testing.T, c *harness.Cluster, changes []Change) {
	good := map[string]string{}
	for _, ip := range c.IPs {
		good[ip] = filepath.Join(t.TempDir(), "config.yaml")
		require.NoError(t, os.WriteFile(good[ip], []byte(c.Talosctl(ip, "get", "mc", "v1alpha1", "-o", "jsonpath={.spec}").Run(t)), 0o600))
	}
	outcomes, slowest := map[string]int{}, time.Duration(0)
	for i, change := range changes {
		works := false
		t.Run(change.Name, func(t *testing.T) {
			applied := time.Now()
			outcome, reason := apply(t, c, change, applied.Add(limit))
			c.Talosctl(change.Node, "version").Run(t)
			expectNewPod(t, c, fmt.Sprint("after-", i), applied.Add(limit))
			took := time.Since(applied)
			outcomes[outcome]++
			slowest = max(slowest, took)
			t.Logf("%s\n%s, and a new pod ran after %s: %.600s", change.Patch, outcome, took.Round(time.Second), reason)
			assert.NotEqual(t, stayed, outcome)

			c.Talosctl(change.Node, "apply-config", "--file", good[change.Node]).Run(t)
			harness.Eventually(t, func(t *assert.CollectT) {
				assert.Empty(t, changeWait(t, c, change.Node))
				assert.Empty(t, rejections(t, c, change.Node))
			})
			works = true
		})
		if !works && t.Failed() {
			return
		}
	}
	t.Logf("%d changes: %v; the slowest new pod ran after %s", len(changes), outcomes, slowest.Round(time.Second))
}

const stayed = "stayed"

// apply returns what the node has done about a change, once it is done with it.
func apply(t *testing.T, c *harness.Cluster, change Change, deadline time.Time) (outcome, reason string) {
	if _, err := c.Talosctl(change.Node, "patch", "mc", "--patch", change.Patch).Try(); err != nil {
		_, reason, found := strings.Cut(err.Error(), "config refused")
		require.True(t, found, "the node has not seen the patch: %v", err)
		return "refused at once", reason
	}
	const heldBack = "cannot be made yet"
	var wait string
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		if wait = changeWait(t, c, change.Node); !strings.Contains(wait, heldBack) {
			assert.Empty(t, wait)
		}
	}, time.Until(deadline), time.Second, change.Patch)

	switch reason := rejections(t, c, change.Node); {
	case wait != "":
		return "held back", wait
	case strings.Contains(reason, "rolled back"):
		return "rolled back", reason
	case reason != "":
		return "refused by the program", reason
	default:
		return stayed, ""
	}
}

func changeWait(t require.TestingT, c *harness.Cluster, ip string) string {
	return regexp.MustCompile(`-config-change .*`).FindString(c.Talosctl(ip, "get", "waits").Run(t))
}

func rejections(t require.TestingT, c *harness.Cluster, ip string) string {
	return regexp.MustCompile(`-change-rejected .*`).FindString(c.Talosctl(ip, "get", "diagnostics").Run(t))
}

func expectNewPod(t *testing.T, c *harness.Cluster, name string, deadline time.Time) {
	deployment := fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s}, spec: {selector: {matchLabels: {app: %[1]s}},
  template: {metadata: {labels: {app: %[1]s}}, spec: {terminationGracePeriodSeconds: 0, containers: [{name: idle, image: %q}]}}}}`, name, release.PauseImage)
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		c.Kubectl("apply", "--request-timeout=10s", "--validate=false", "-f", "-").With("---\n" + deployment).Run(t)
		c.Kubectl("rollout", "status", "--timeout=10s", "deployment/"+name).Run(t)
	}, time.Until(deadline), 200*time.Millisecond, "a new Deployment has no pod")
	c.Kubectl("delete", "--wait=false", "deployment/"+name).Run(t)
}
