//go:build e2e && long

// Package versions runs the releases of Kubernetes that are built from source, and upgrades a
// cluster through all of them.
package versions

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

// built are the releases after the prebuilt one.
var built = release.KubernetesVersions[1+slices.IndexFunc(release.KubernetesVersions, func(k release.Kubernetes) bool { return k.Version == release.KubernetesVersion }):]

func bundleOf(k release.Kubernetes) string { return harness.Root("bin/bundle-" + k.Version + ".tar") }

func TestNewCluster(t *testing.T) {
	for _, k := range built {
		t.Run(k.Version, func(t *testing.T) {
			c := harness.Create(t, localcluster.Options{Name: "versions", Workers: 1, Bundle: bundleOf(k)})
			c.ExpectPodNetwork(t, c.Nodes()[0].Name, c.Nodes()[1].Name)
			expectKubernetes(t, c, k.Version)
			expectEtcd(t, c, k.EtcdImage)
			c.Talosctl(c.IPs[0], "health").Run(t)
		})
	}
}

// requestLoop asks the Service five times a second for an hour, and logs each result.
const requestLoop = `for i in $(seq 18000); do timeout 3 wget -qO- http://server.default.svc.cluster.local || echo failed; sleep 0.2; done`

func TestUpgrade(t *testing.T) {
	c := harness.Create(t, localcluster.Options{Name: "versions", Workers: 1})
	controlPlane, nodes := c.IPs[0], c.Nodes()
	c.ExpectPodNetwork(t, nodes[0].Name, nodes[1].Name)
	c.Kubectl("run", "requests", "--image", release.ToolboxImage, "--overrides", fmt.Sprintf(`{"spec": {"nodeName": %q}}`, nodes[0].Name), "--", "sh", "-c", requestLoop).Run(t)
	answers := 0
	expectServed := func(t *testing.T) {
		var log string
		harness.Eventually(t, func(t *assert.CollectT) {
			log = c.Kubectl("logs", "requests").Run(t)
			assert.Greater(t, strings.Count(log, "hello from server"), answers)
		})
		answers = strings.Count(log, "hello from server")
		t.Logf("%d requests were answered so far", answers)
		assert.Zero(t, strings.Count(log, "failed"), "requests that failed")
		assert.Equal(t, "0 0", c.Kubectl("get", "pods", "server", "requests", "-o", "jsonpath={..restartCount}").Run(t))
	}
	expectServed(t)

	for _, k := range built {
		passed := t.Run(k.Version, func(t *testing.T) {
			c.Command("thole", "cluster", "load", c.Name(), bundleOf(k)).Run(t)
			c.Command(oldestClient(t, c), "--nodes", controlPlane, "upgrade-k8s", "--to", k.Version).Run(t)
			expectKubernetes(t, c, k.Version)
			expectEtcd(t, c, release.EtcdImage)
			c.Talosctl(controlPlane, "health").Run(t)
			expectServed(t)
		})
		if !passed {
			return
		}
	}
	t.Run("etcd", func(t *testing.T) {
		image := built[len(built)-1].EtcdImage
		c.Patch(t, controlPlane, "cluster: {etcd: {image: '"+image+"'}}")
		expectEtcd(t, c, image)
		c.Talosctl(controlPlane, "health").Run(t)
		expectServed(t)
	})
}

// oldestClient returns the talosctl of the version that the first node reports.
func oldestClient(t *testing.T, c *harness.Cluster) string {
	reported := c.Talosctl(c.IPs[0], "version").Run(t)
	i := slices.IndexFunc(release.TalosVersions, func(talos release.Talos) bool { return strings.Contains(reported, talos.Tag) })
	require.GreaterOrEqual(t, i, 0, reported)
	if i == 0 {
		return "talosctl"
	}
	return fmt.Sprint("talosctl-1.", release.TalosVersions[i].Minor)
}

func expectKubernetes(t *testing.T, c *harness.Cluster, version string) {
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, "v"+version+" v"+version, c.Kubectl("get", "nodes", "-o", "jsonpath={..kubeletVersion}").Run(t))
		images := c.Kubectl("-n", "kube-system", "get", "pods", "-l", "k8s-app!=kube-dns", "-o", "jsonpath={..spec.containers[*].image}").Run(t)
		// The control plane has three pods, and each node has kube-proxy.
		assert.Equal(t, 5, strings.Count(images, ":v"+version), images)
	})
}

func expectEtcd(t *testing.T, c *harness.Cluster, image string) {
	controlPlane, version := c.IPs[0], config.ImageVersion(image)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, c.Talosctl(controlPlane, "etcd", "status").Run(t), version.String())
	})
	c.Settled(t, controlPlane)
	if release.EtcdProfileOf(version).HTTPPort {
		assert.Contains(t, c.Talosctl(controlPlane, "netstat", "--listening", "--tcp").Run(t), fmt.Sprint(":", release.EtcdHTTPPort))
	}
}
