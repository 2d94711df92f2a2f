//go:build e2e && long

package clients

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/test/e2e/harness"
)

// upgrades runs each client in both ways of syncing manifests. If the nodes report Talos 1.12 it
// replaces each object. From 1.13 it applies them, and prunes.
func (c cluster) upgrades(t *testing.T) {
	t.Run("replacing", func(t *testing.T) { c.upgradeSpares(t, "replace", talosctl14, talosctl12, talosctl13) })
	c.reportVersion(t, "1.13")
	t.Run("applying with 1.13", func(t *testing.T) { c.upgradeSpares(t, "apply-13", talosctl13, talosctl13) })
	t.Run("applying with 1.14", func(t *testing.T) { c.upgradeSpares(t, "apply-14", talosctl14, talosctl14) })
}

// upgradeSpares runs one client, makes objects Kept, TakenOver and Finished, and runs the others.
func (c cluster) upgradeSpares(t *testing.T, namespace string, first talosctl, others ...talosctl) {
	upgrade := func(client talosctl) {
		_, report, err := c.run(client, c.cp, "upgrade-k8s", "--to", release.KubernetesVersion).Outputs()
		require.NoError(t, err, report)
	}
	kubectl := func(args string) harness.Command {
		return c.Kubectl(append([]string{"-n", namespace}, strings.Fields(args)...)...)
	}
	expect := func(args, want string) {
		harness.Eventually(t, func(t *assert.CollectT) { assert.Equal(t, want, kubectl(args).Run(t), args) })
	}
	configMap := func(name, data string) string {
		return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: %s}, data: {%s}}", name, namespace, data)
	}
	takeOver := func(name string) {
		kubectl("patch configmap " + name + ` --field-manager=helm -p {"metadata":{"annotations":{"meta.helm.sh/release-name":"app"}},"data":{"owner":"helm"}}`).Run(t)
	}
	job := fmt.Sprintf("{apiVersion: batch/v1, kind: Job, metadata: {name: once, namespace: %s}, spec: {template: {spec: "+
		"{restartPolicy: Never, containers: [{name: main, image: '%s', command: [sh, -c, exit]}]}}}}", namespace, release.ToolboxImage)
	staying := []string{configMap("early", "owner: config"), configMap("late", "owner: config"), job}

	c.setManifest(t, append(staying, "{apiVersion: v1, kind: Namespace, metadata: {name: "+namespace+"}}", configMap("edited", "kept: a, dropped: a"))...)
	expect("get job once -o jsonpath={.status.succeeded}", "1")
	// The edit makes a client that replaces objects write this one.
	kubectl(`patch configmap edited -p {"data":{"kept":"b"}}`).Run(t)
	upgrade(first)

	// Thole still updates what the client has written, and removes a field that has left the config.
	takeOver("early")
	c.setManifest(t, append(staying, configMap("edited", "kept: c"))...)
	expect("get configmap edited -o jsonpath={.data}", `{"kept":"c"}`)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, "Kept", c.Spec(t, c.cp, "manifestobjects", "namespace/"+namespace, ".state"))
		assert.Equal(t, "TakenOver", c.Spec(t, c.cp, "manifestobjects", "configmap/"+namespace+"/early", ".state"))
	})
	c.Settled(t, c.cp)

	// Thole has had no reason to look at the objects since these changes.
	takeOver("late")
	kubectl("delete job once").Run(t)
	for _, client := range others {
		upgrade(client)
		assert.Equal(t, "Active", kubectl("get namespace "+namespace+" -o jsonpath={.status.phase}").Run(t), client.tag)
		assert.Equal(t, "helm helm", kubectl("get configmap early late -o jsonpath={.items[*].data.owner}").Run(t), client.tag)
		assert.Empty(t, kubectl("get jobs -o name").Run(t), client.tag)
	}
}

// setManifest gives the control plane its first config, with one inline manifest.
func (c cluster) setManifest(t *testing.T, objects ...string) {
	contents, err := json.Marshal(strings.Join(objects, "\n---\n"))
	require.NoError(t, err)
	c.Talosctl(c.cp, "apply-config", "--file", c.configs+"/controlplane.yaml",
		"--config-patch", "cluster: {inlineManifests: [{name: app, contents: "+string(contents)+"}]}").Run(t)
}
