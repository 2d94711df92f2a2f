//go:build e2e && long

// Package upgrade takes three control planes to the next Kubernetes, and to new CAs.
package upgrade

import (
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netns"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

// previous is the version of the bundle that "make test-long" builds.
const previous = "1.33.4"

func TestUpgrade(t *testing.T) {
	c := harness.Create(t, localcluster.Options{Name: "upgrade", ControlPlanes: 3, KubernetesVersion: previous, Bundle: harness.Root("bin/bundle-" + previous + ".tar")})
	c.Command("thole", "cluster", "load", c.Name(), harness.Root("bin/bundle.tar")).Run(t)
	c.ExpectPodNetwork(t, c.Nodes()[1].Name, c.Nodes()[2].Name)

	t.Run("upgrade-k8s", func(t *testing.T) { upgrade(t, c) })
	if !t.Run("rotate-ca", func(t *testing.T) { rotate(t, c) }) {
		return // The reset would bury the logs.
	}
	t.Run("reset of a control plane", func(t *testing.T) {
		c.ResetWithKills(t, c.IPs[2])
		members := c.Talosctl(c.IPs[0], "--endpoints", c.IPs[0], "etcd", "members").Run(t)
		assert.Contains(t, members, c.Nodes()[1].Name)
		assert.NotContains(t, members, c.Nodes()[2].Name)
		c.OnNode(c.IPs[2], "test", "-d", "/var/lib/etcd/member.discarded").Run(t)
	})
}

func workloads(t *testing.T, c *harness.Cluster) map[string]string {
	all := map[string]string{}
	for _, ip := range c.IPs {
		maps.Copy(all, c.Containers(t, ip))
	}
	maps.DeleteFunc(all, func(id, _ string) bool { return !strings.HasPrefix(id, "default/") })
	require.Len(t, all, 2)
	return all
}

func upgrade(t *testing.T, c *harness.Cluster) {
	before := workloads(t, c)
	client, count := kubePrismClient(t, c, c.Nodes()[1].PID), 0
	c.Kubectl("create", "configmap", "counter").Run(t)
	stop := harness.Probe(t, func(ctx context.Context) error {
		count++
		counter := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "counter"}, Data: map[string]string{"count": fmt.Sprint(count)}}
		_, err := client.CoreV1().ConfigMaps("default").Update(ctx, counter, metav1.UpdateOptions{})
		return err
	})

	c.Talosctl(c.IPs[0], "upgrade-k8s", "--to", release.KubernetesVersion).Run(t)
	outage := stop()
	t.Logf("%d of %d writes through KubePrism failed; the longest gap was %s", outage.Failures, outage.Probes, outage.Longest)

	assert.Equal(t, strings.Repeat("v"+release.KubernetesVersion, 3), c.Kubectl("get", "nodes", "-o", "jsonpath={range .items[*]}{.status.nodeInfo.kubeletVersion}{end}").Run(t))
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.NotContains(t, c.Kubectl("-n", "kube-system", "get", "pods", "-o", "jsonpath={..spec.containers[*].image}").Run(t), previous)
	})
	assert.Equal(t, before, workloads(t, c))
	assert.Contains(t, c.Talosctl(c.IPs[0], "list", "/var/lib/thole/snapshots").Run(t), "upgrade")
	c.Talosctl(c.IPs[0], "health").Run(t)
}

// kubePrismClient connects from inside a node's network, as a pod on its host would.
func kubePrismClient(t *testing.T, c *harness.Cluster, pid int) kubernetes.Interface {
	config, err := clientcmd.BuildConfigFromFlags("https://127.0.0.1:7445", c.Kubeconfig())
	require.NoError(t, err)
	config.Timeout, config.QPS = 30*time.Second, -1
	config.Dial = func(_ context.Context, network, address string) (conn net.Conn, err error) {
		done := make(chan struct{})
		go func() {
			defer close(done)
			// The thread stays locked, so that it ends with the goroutine.
			runtime.LockOSThread()
			var node netns.NsHandle
			if node, err = netns.GetFromPid(pid); err != nil {
				return
			}
			defer node.Close()
			if err = netns.Set(node); err == nil {
				conn, err = net.Dial(network, address)
			}
		}()
		<-done
		return conn, err
	}
	client, err := kubernetes.NewForConfig(config)
	require.NoError(t, err)
	return client
}

func rotate(t *testing.T, c *harness.Cluster) {
	dir := t.TempDir()
	oldTalos, oldKube, newTalos := filepath.Join(dir, "old-talosconfig"), filepath.Join(dir, "old-kubeconfig"), filepath.Join(dir, "talosconfig")
	for to, from := range map[string]string{oldTalos: c.Talosconfig(), oldKube: c.Kubeconfig()} {
		require.NoError(t, exec.Command("cp", from, to).Run())
	}

	c.Talosctl(c.IPs[0], "rotate-ca", "--dry-run=false", "--output", newTalos).Run(t)
	require.NoError(t, exec.Command("cp", newTalos, c.Talosconfig()).Run())
	require.NoError(t, os.Remove(c.Kubeconfig()))
	c.Talosctl(c.IPs[0], "kubeconfig", c.Kubeconfig()).Run(t)
	c.Talosctl(c.IPs[0], "health").Run(t)

	c.Talosctl(c.IPs[0], "--talosconfig", oldTalos, "version").Fail(t)
	// The old client is refused even when it does not check the server.
	assert.Regexp(t, "Unauthorized|logged in", c.Kubectl("--kubeconfig", oldKube, "--insecure-skip-tls-verify", "get", "nodes").Fail(t))
	c.ExpectWeb(t, "client", "server", "server")
}
