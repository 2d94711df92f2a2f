//go:build e2e && long

// Package compat checks that today's binary opens what the last release has stored, and still has
// what scripts could use of it.
package compat

import (
	"context"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

const (
	name     = "e2e-compat"
	manifest = `cluster: {inlineManifests: [{name: kept, contents: '{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kept"}, "data": {"from": "config"}}'}]}`
	// variables makes both releases render environments, so that their keys can be compared.
	variables = `{machine: {env: {KEPT: "1"}}, cluster: {apiServer: {env: {KEPT: "1"}}, inlineManifests: [{name: variables, contents:
  '{apiVersion: apps/v1, kind: Deployment, metadata: {name: variables}, spec: {replicas: 0, selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: a, env: [{name: KEPT, value: "1"}]}]}}}}'}]}}`
	// harm crashes the API server. The release rolls it back, and keeps it in the config.
	harm = "cluster: {apiServer: {extraArgs: {max-requests-inflight: '-1'}}}"
)

func TestClusterOfTheReleaseStartsWhole(t *testing.T) {
	installed := filepath.Join(t.TempDir(), "thole")
	install := func(source, target string) {
		require.NoError(t, exec.Command("cp", "--remove-destination", "--recursive", source, target).Run())
	}
	install(harness.Root("bin/thole-release"), installed)
	install(harness.Root("bin/libexec"), filepath.Dir(installed))
	thole := func(args ...string) { harness.Command{Args: append([]string{installed}, args...)}.Run(t) }

	if stale, err := localcluster.Open(name); err == nil {
		require.NoError(t, stale.Destroy(t.Context()))
	}
	thole("cluster", "create", name, "--offline", "--workers", "1", "--bundle", harness.Root("bin/bundle.tar"),
		"--config-patch-control-plane", manifest, "--config-patch-control-plane", variables)
	opened, err := localcluster.Open(name)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, opened.Destroy(context.Background())) })
	c := &harness.Cluster{Cluster: opened}
	for _, node := range opened.Nodes() {
		c.IPs = append(c.IPs, node.Address.String())
	}
	controlPlane, nodes := c.IPs[0], opened.Nodes()

	c.Kubectl("create", "secret", "generic", "kept", "--from-literal=key=value").Run(t)
	c.ExpectPodNetwork(t, nodes[0].Name, nodes[1].Name)
	identities := c.Kubectl("get", "secret/kept", "configmap/kept", "node/"+nodes[0].Name, "node/"+nodes[1].Name, "-o", "jsonpath={..metadata.uid} {..data}")
	before, member := identities.Run(t), c.Spec(t, controlPlane, "etcdmember", "local", ".memberID")
	assert.Contains(t, before, `{"key":"dmFsdWU="} {"from":"config"}`)

	released := outputs(t, c, installed)
	require.Contains(t, released, "health.status string")
	require.Contains(t, released, "Services.v1alpha1.talos.dev.spec.healthy bool")

	diagnostics := c.Talosctl(controlPlane, "get", "diagnostics", "-o", "jsonpath={.spec.message}")
	c.Patch(t, controlPlane, harm)
	harness.Eventually(t, func(t *assert.CollectT) { assert.Contains(t, diagnostics.Run(t), "rolled back") })
	c.Settled(t, controlPlane)

	expectWhole := func(t *testing.T) {
		for _, ip := range c.IPs {
			// The release has no such service.
			harness.Eventually(t, func(t *assert.CollectT) { assert.Equal(t, "true", c.Spec(t, ip, "service", "kubeprism", ".healthy")) })
			c.Settled(t, ip)
		}
		assert.Equal(t, before, identities.Run(t))
		assert.Equal(t, member, c.Spec(t, controlPlane, "etcdmember", "local", ".memberID"))
		assert.Regexp(t, `^kube-apiserver was rolled back.*negative.*$`, diagnostics.Run(t))
		c.ExpectWeb(t, "client", "server.default.svc.cluster.local", "server")
	}

	// expectUsers checks who owns the control plane's files, and who its programs run as.
	expectUsers := func(t *testing.T, users hostspec.Users) {
		var want []string
		for _, user := range users.All() {
			want = append(want, strconv.Itoa(user))
		}
		others := func(script string) []string {
			return strings.Fields(c.OnNode(controlPlane, "sh", "-c", script+" | grep -vx 0 | sort -u").Run(t))
		}
		assert.Equal(t, want, others("find /var/lib/etcd /var/lib/thole/etcd /var/lib/thole/controlplane /var/log/audit/kube -printf '%U\\n%G\\n'"))
		assert.Subset(t, others("cat /proc/[0-9]*/status | grep ^Uid: | cut -f2"), want)
	}

	t.Run("agents replaced while the cluster runs", func(t *testing.T) {
		workload := c.Containers(t, c.IPs[1])["default/server:web"]
		for _, ip := range c.IPs {
			install(harness.Root("bin/thole"), c.ProcPath(ip, "root/var/thole"))
			c.OnNode(ip, "busybox", "mount", "--bind", "/var/thole", installed).Run(t)
			require.True(t, c.Crash(ip, "agent"))
		}
		expectWhole(t)
		assert.Equal(t, workload, c.Containers(t, c.IPs[1])["default/server:web"])
		expectUsers(t, hostspec.LegacyUsers)
	})

	t.Run("started by the new binary", func(t *testing.T) {
		thole("cluster", "stop", name)
		install(harness.Root("bin/thole"), installed)
		thole("cluster", "start", name)
		expectWhole(t)
		expectUsers(t, hostspec.CurrentUsers)
	})

	t.Run("the rolled-back change is undone", func(t *testing.T) {
		c.Patch(t, controlPlane, "cluster: {apiServer: {extraArgs: {$patch: delete}}}")
		c.Talosctl(controlPlane, "health").Run(t)
		assert.Empty(t, diagnostics.Run(t))
		assert.Equal(t, before, identities.Run(t))
	})

	t.Run("JSON keys and resource types remain", func(t *testing.T) {
		assert.Empty(t, missing(released, outputs(t, c, installed)))
	})

	t.Run("the release's manifest is pruned when it leaves the config", func(t *testing.T) {
		assert.Equal(t, nodes[0].Name, c.Kubectl("-n", "kube-system", "get", "lease", "thole-manifests", "-o", "jsonpath={.spec.holderIdentity}").Run(t))
		c.Patch(t, controlPlane, "cluster: {inlineManifests: [{name: kept, $patch: delete}]}")
		harness.Eventually(t, func(t *assert.CollectT) {
			assert.Equal(t, "secret/kept", c.Kubectl("get", "--ignore-not-found", "secret/kept", "configmap/kept", "-o", "name").Run(t))
		})
	})
}
