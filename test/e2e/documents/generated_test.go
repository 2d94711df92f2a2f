//go:build e2e && long

package documents_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

func TestConfigsOfTheNewestTalosctl(t *testing.T) {
	c := harness.Create(t, localcluster.Options{Name: "generated", Workers: 1, NoConfig: true})
	cp, worker, dir := c.IPs[0], c.IPs[1], t.TempDir()
	talosctl := func(ip string, args ...string) harness.Command {
		return c.Command("talosctl-1.14", append([]string{"--talosconfig", filepath.Join(dir, "talosconfig"), "--endpoints", cp, "--nodes", ip}, args...)...)
	}
	harness.Program("talosctl-1.14", "gen", "config", "generated", "https://"+cp+":6443", "--kubernetes-version", release.KubernetesVersion, "--output", dir).Run(t)
	for ip, file := range map[string]string{cp: "controlplane.yaml", worker: "worker.yaml"} {
		_, output, err := harness.Program("talosctl-1.14", "apply-config", "--insecure", "--nodes", ip, "--file", filepath.Join(dir, file)).Outputs()
		require.NoError(t, err, output)
		assert.Equal(t, 1, strings.Count(output, "left to the host"), output)
	}
	harness.Eventually(t, func(t *assert.CollectT) { talosctl(cp, "bootstrap").Run(t) })
	health := func(where string) {
		talosctl(cp, "health", where, "--control-plane-nodes", cp, "--worker-nodes", worker, "--wait-timeout", harness.Patience.String()).Run(t)
	}
	health("--server=true")
	health("--server=false")
	talosctl(cp, "kubeconfig", "--force", c.Kubeconfig()).Run(t)

	for _, ip := range c.IPs {
		talosctl(ip, "patch", "mc", "--patch", document("KubeletConfig", "config: %s", fullDisk)).Run(t)
	}
	talosctl(worker, "patch", "mc", "--patch", document("KubeNodeConfig", "labels: {rack: a}")).Run(t)
	health("--server=true")
	c.ExpectPodNetwork(t, c.Nodes()[0].Name, c.Nodes()[1].Name)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, "node/"+c.Nodes()[1].Name, c.Kubectl("get", "nodes", "-l", "rack=a", "-o", "name").Run(t))
	})
	talosctl(cp, "upgrade-k8s", "--to", release.KubernetesVersion).Run(t)
	talosctl(cp, "rotate-ca", "--dry-run=false", "--talos=false", "--control-plane-nodes", cp, "--worker-nodes", worker).Run(t)
	health("--server=true")
}
