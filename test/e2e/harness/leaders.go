//go:build e2e

package harness

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tholepin/thole/internal/release"
)

// ExpectLeadersAtWork creates a Deployment, and waits until the controller manager has made
// its pod and the scheduler has decided on it. It needs no node that could run the pod.
func (c *Cluster) ExpectLeadersAtWork(t *testing.T, name string) {
	t.Helper()
	c.Kubectl("create", "deployment", name, "--image", release.ToolboxImage).Run(t)
	Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, c.Kubectl("get", "pods", "-l", "app="+name, "-o", "jsonpath={..conditions[*].type}").Run(t), "PodScheduled")
	})
}
