//go:build e2e && long

// Package refusals takes a cluster the safe way through the changes whose short way
// is refused: a demotion, and new CAs.
package refusals

import (
	"os"
	"path/filepath"
	"testing"

	clientconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

type cluster struct {
	*harness.Cluster
	plane, worker string
}

func TestRefusals(t *testing.T) {
	created := harness.Create(t, localcluster.Options{Name: "refusals", Workers: 1})
	c := cluster{Cluster: created, plane: created.IPs[0], worker: created.IPs[1]}
	t.Run("addresses", c.addresses)
	t.Run("new CAs", c.rotation)
	t.Run("promotion and demotion", c.demotion)
}

func (c cluster) config(t *testing.T, node string) string {
	return c.Talosctl(node, "get", "mc", "v1alpha1", "-o", "jsonpath={.spec}").Run(t)
}

func (c cluster) apply(node, text string, flags ...string) harness.Command {
	return c.Talosctl(node, append([]string{"apply-config", "--file", "/dev/stdin"}, flags...)...).With(text)
}

func (c cluster) addresses(t *testing.T) {
	for address, want := range map[string]string{c.plane: "own address", c.worker: "the node " + c.Nodes()[1].Name, c.Gateway().String(): "gateway"} {
		patch := "{apiVersion: v1alpha1, kind: Layer2VIPConfig, name: " + address + ", link: eth0}"
		harness.Eventually(t, func(t *assert.CollectT) {
			assert.Contains(t, c.Talosctl(c.plane, "patch", "mc", "--dry-run", "--patch", patch).Fail(t), want)
		})
	}
	assert.Contains(t, c.Talosctl(c.worker, "patch", "mc", "--patch", "cluster: {network: {podSubnets: [10.32.0.0/16]}}").Fail(t), "cannot change")
}

func (c cluster) rotation(t *testing.T) {
	fromGit := map[string]string{c.plane: c.config(t, c.plane), c.worker: c.config(t, c.worker)}
	old, err := clientconfig.Open(c.Talosconfig())
	require.NoError(t, err)
	oldPath, newPath := filepath.Join(t.TempDir(), "old"), filepath.Join(t.TempDir(), "new")
	require.NoError(t, old.Save(oldPath))

	c.Talosctl(c.plane, "rotate-ca", "--dry-run=false", "--output", newPath).Run(t)
	rotated, err := os.ReadFile(newPath)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(c.Talosconfig(), rotated, 0o600))
	require.NoError(t, os.Remove(c.Kubeconfig()))
	c.Talosctl(c.plane, "kubeconfig", c.Kubeconfig()).Run(t)

	for node, text := range fromGit {
		assert.Regexp(t, `(?s)machine.ca \(line.*rotate-ca.*cluster.ca \(line`, c.apply(node, text).Fail(t))
	}
	c.Talosctl(c.plane, "--talosconfig", oldPath, "version").Fail(t)

	// A client of a CA that is only accepted cannot drop it, on its endpoint or behind it.
	current := map[string]string{c.plane: c.config(t, c.plane), c.worker: c.config(t, c.worker)}
	oldCA := old.Contexts[old.Context].CA
	c.Patch(t, c.plane+","+c.worker, "machine: {acceptedCAs: [{crt: "+oldCA+"}]}")
	trusted, err := clientconfig.FromBytes(rotated)
	require.NoError(t, err)
	old.Contexts[old.Context].CA = trusted.Contexts[trusted.Context].CA
	require.NoError(t, old.Save(oldPath))
	for node, text := range current {
		harness.Eventually(t, func(t *assert.CollectT) {
			assert.Contains(t, c.apply(node, text, "--talosconfig", oldPath).Fail(t), "your own certificate")
		})
	}
	for node, text := range current {
		c.apply(node, text).Run(t)
	}
	c.Talosctl(c.plane, "health").Run(t)
}

func (c cluster) demotion(t *testing.T) {
	worker, name := c.config(t, c.worker), c.Nodes()[1].Name
	members := c.Talosctl(c.plane, "etcd", "members")
	c.apply(c.worker, c.config(t, c.plane)).Run(t)
	harness.Eventually(t, func(t *assert.CollectT) { assert.Regexp(t, name+` .* false`, members.Run(t)) })
	assert.Contains(t, c.apply(c.worker, worker).Fail(t), "talosctl etcd leave")

	harness.Eventually(t, func(t *assert.CollectT) { c.Talosctl(c.worker, "etcd", "leave").Run(t) })
	_, preview, err := c.apply(c.worker, worker, "--dry-run").Outputs()
	require.NoError(t, err, preview)
	assert.Contains(t, preview, "Would remove: etcd, kube-apiserver")
	c.apply(c.worker, worker).Run(t)
	harness.Eventually(t, func(t *assert.CollectT) {
		c.OnNode(c.worker, "busybox", "pidof", "etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler").Fail(t)
		assert.Empty(t, c.OnNode(c.worker, "sh", "-c", "ls /var/lib/thole/controlplane; ls /var/lib/thole/etcd /var/lib/thole/state/*.pb 2>/dev/null; true").Run(t))
		assert.NotContains(t, members.Run(t), name)
		c.Kubectl("create", "configmap", "after-demotion").Run(t)
	})
}
