//go:build e2e && long

package versions

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/internal/testutil/testconfig"
	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

func TestConfigWithoutImages(t *testing.T) {
	older := release.KubernetesVersions[0]
	c := harness.Create(t, localcluster.Options{Name: "versions", Workers: 1, Bundle: bundleOf(older)})
	controlPlane, worker := c.IPs[0], c.IPs[1]
	expectKubernetes(t, c, older.Version)
	file := filepath.Join(t.TempDir(), "worker.yaml")
	require.NoError(t, os.WriteFile(file, testconfig.WithoutImages([]byte(c.Spec(t, worker, "mc", "v1alpha1", ""))), 0o600))
	warnings := func(command harness.Command) string {
		stdout, stderr, err := command.Outputs()
		require.NoError(t, err, stderr)
		return stdout + stderr
	}

	newer := release.KubernetesImage("kube-apiserver", release.KubernetesVersion)
	upgrade := []string{"patch", "mc", "--patch", "cluster: {apiServer: {image: '" + newer + "'}}"}
	assert.Contains(t, warnings(c.Talosctl(controlPlane, append(upgrade, "--dry-run")...)), "the bundle lacks "+newer)
	c.Command("thole", "cluster", "load", c.Name(), harness.Root("bin/bundle.tar")).Run(t)
	assert.NotContains(t, warnings(c.Talosctl(controlPlane, upgrade...)), "the bundle lacks")
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, c.Kubectl("get", "--raw", "/version").Run(t), release.KubernetesVersion)
	})
	c.Settled(t, controlPlane)

	t.Run("a member keeps its version", func(t *testing.T) {
		c.Talosctl(worker, "apply-config", "--file", file).Run(t)
		c.Settled(t, worker)
		assert.Equal(t, release.KubernetesImage("kubelet", older.Version), c.Spec(t, worker, "kubeletspec", "kubelet", ".image"))
	})

	t.Run("a node that joins takes the cluster's", func(t *testing.T) {
		c.Talosctl(worker, "reset", "--reboot", "--wait", "--timeout", harness.Patience.String()).Run(t)
		harness.Eventually(t, func(t *assert.CollectT) { c.Talosctl(worker, "apply-config", "--insecure", "--file", file).Run(t) })
		harness.Eventually(t, func(t *assert.CollectT) {
			c.Command("thole", "cluster", "load", c.Name(), harness.Root("bin/bundle.tar")).Run(t)
		})
		harness.Eventually(t, func(t *assert.CollectT) {
			assert.Equal(t, "v"+release.KubernetesVersion, c.Kubectl("get", "node", c.Nodes()[1].Name, "-o", "jsonpath={..kubeletVersion}").Run(t))
		})
	})
}
