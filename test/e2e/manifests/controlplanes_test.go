//go:build e2e && long

package manifests

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/test/e2e/faults"
	"github.com/tholepin/thole/test/e2e/harness"
)

type controlPlanes struct{ *harness.Cluster }

func TestThreeControlPlanes(t *testing.T) {
	c := controlPlanes{harness.Create(t, faults.Options("appliers"))}
	c.settled(t)
	t.Run("a manifest is added, changed and removed, node by node", c.nodeByNode)
	t.Run("every control plane shows a failure", c.failure)
	t.Run("the leader loses power, and returns with an old config", c.powerLoss)
}

// Kubectl uses the virtual IP, which outlasts any one node.
func (c controlPlanes) Kubectl(args ...string) harness.Command {
	return c.Cluster.Kubectl(append([]string{"--server", "https://" + faults.SharedAddress + ":6443", "--request-timeout", "10s"}, args...)...)
}

func (c controlPlanes) settled(t *testing.T) {
	t.Helper()
	for _, ip := range c.IPs {
		c.Settled(t, ip)
	}
}

// roles waits until a control plane holds the Lease, and returns its address and the others'.
func (c controlPlanes) roles(t *testing.T) (leader string, followers []string) {
	t.Helper()
	harness.Eventually(t, func(t *assert.CollectT) {
		leader = c.leader(t)
		assert.NotEmpty(t, leader)
	})
	return leader, slices.DeleteFunc(slices.Clone(c.IPs), func(ip string) bool { return ip == leader })
}

func (c controlPlanes) leader(t require.TestingT) string {
	holder := c.Kubectl("-n", "kube-system", "get", "lease", "thole-manifests", "-o", "jsonpath={.spec.holderIdentity}").Run(t)
	for _, node := range c.Nodes() {
		if node.Name == holder {
			return node.Address.String()
		}
	}
	return ""
}

// add gives the nodes a manifest with a ConfigMap of the same name.
func (c controlPlanes) add(t *testing.T, name, colour string, ips ...string) {
	t.Helper()
	const patch = `cluster: {inlineManifests: [{name: %[1]s, contents: "{apiVersion: v1, kind: ConfigMap, metadata: {name: %[1]s}, data: {colour: %[2]s}}"}]}`
	for _, ip := range ips {
		c.Patch(t, ip, fmt.Sprintf(patch, name, colour))
	}
}

func (c controlPlanes) recolour(t *testing.T, from, to string, ips ...string) {
	t.Helper()
	for _, ip := range ips {
		text := c.Talosctl(ip, "get", "mc", "v1alpha1", "-o", "jsonpath={.spec}").Run(t)
		require.Contains(t, text, from)
		c.Talosctl(ip, "apply-config", "-f", "/dev/stdin").With(strings.ReplaceAll(text, from, to)).Run(t)
	}
}

func (c controlPlanes) remove(t *testing.T, name string, ips ...string) {
	t.Helper()
	for _, ip := range ips {
		c.Patch(t, ip, "cluster: {inlineManifests: [{name: "+name+", $patch: delete}]}")
	}
}

// colour is empty if the ConfigMap does not exist.
func (c controlPlanes) colour(t require.TestingT, name string) string {
	return c.Kubectl("get", "--ignore-not-found", "configmap", name, "-o", "jsonpath={.data.colour}").Run(t)
}

func (c controlPlanes) expectColour(t *testing.T, name, colour string) {
	t.Helper()
	harness.Eventually(t, func(t *assert.CollectT) { assert.Equal(t, colour, c.colour(t, name)) })
}

// expectStatus waits until each node shows a ConfigMap with a state and reason that match the pattern.
func (c controlPlanes) expectStatus(t *testing.T, name, pattern string, ips ...string) {
	t.Helper()
	for _, ip := range ips {
		harness.Eventually(t, func(t *assert.CollectT) {
			assert.Regexp(t, pattern, c.Talosctl(ip, "get", "manifestobjects", "configmap/"+name).Run(t))
		})
	}
}

func (c controlPlanes) nodeByNode(t *testing.T) {
	leader, followers := c.roles(t)
	c.add(t, "app", "crimson", followers[0])
	c.expectColour(t, "app", "crimson")
	assert.Equal(t, followers[0], c.leader(t), "only that node has the manifest")
	c.add(t, "app", "crimson", followers[1], leader)
	c.expectStatus(t, "app", "Applied", c.IPs...)
	c.settled(t)

	c.recolour(t, "crimson", "emerald", followers...)
	c.expectStatus(t, "app", "Held .* has another text", followers...)
	assert.Equal(t, "crimson", c.colour(t, "app"))
	c.recolour(t, "crimson", "emerald", leader)
	c.expectColour(t, "app", "emerald")
	c.expectStatus(t, "app", "Applied", c.IPs...)
	c.settled(t)

	c.remove(t, "app", followers...)
	c.expectStatus(t, "app", "Kept .* still has it", followers...)
	assert.Equal(t, "emerald", c.colour(t, "app"))
	c.remove(t, "app", leader)
	c.expectColour(t, "app", "")
	c.settled(t)
}

func (c controlPlanes) failure(t *testing.T) {
	c.Patch(t, strings.Join(c.IPs, ","), `cluster: {inlineManifests: [{name: homeless, contents: "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: absent}}"}]}`)
	for _, ip := range c.IPs {
		harness.Eventually(t, func(t *assert.CollectT) {
			assert.Contains(t, c.Spec(t, ip, "diagnostics", "manifest-objects", ".message"), "namespace absent does not exist")
		})
	}
	c.remove(t, "homeless", c.IPs...)
	c.settled(t)
}

func (c controlPlanes) powerLoss(t *testing.T) {
	c.add(t, "edited", "amber", c.IPs...)
	c.expectStatus(t, "edited", "Applied", c.IPs...)
	c.settled(t)
	leader, followers := c.roles(t)

	c.CutPower(t, leader)
	harness.Eventually(t, func(t *assert.CollectT) { assert.Contains(t, followers, c.leader(t)) })
	c.add(t, "added", "violet", followers...)
	c.expectColour(t, "added", "violet")

	c.recolour(t, "amber", "indigo", followers...)
	c.expectStatus(t, "edited", "Held .* has another text", followers...)
	assert.Equal(t, "amber", c.colour(t, "edited"))
	// Deleting the inventory of the node that is off skips three minutes of waiting for it.
	i := slices.Index(c.IPs, leader)
	c.Kubectl("-n", "kube-system", "delete", "configmap", "thole-manifests-"+c.Nodes()[i].Name).Run(t)
	c.expectColour(t, "edited", "indigo")
	versions := c.Kubectl("get", "configmap", "edited", "added", "-o", "jsonpath={..resourceVersion}")
	before := versions.Run(t)

	// A manifest of its own makes the node with the old config the leader.
	c.RestorePower(t, leader)
	c.add(t, "late", "ochre", leader)
	c.expectColour(t, "late", "ochre")
	assert.Equal(t, leader, c.leader(t))
	c.expectStatus(t, "edited", "Held .* has another text", leader)
	assert.Equal(t, before, versions.Run(t))

	c.recolour(t, "amber", "indigo", leader)
	c.settled(t)
	c.Talosctl(leader, "health").Run(t)
	assert.Equal(t, before, versions.Run(t))
}
