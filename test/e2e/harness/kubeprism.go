//go:build e2e

package harness

import (
	"context"
	"net"
	"os"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tholepin/thole/pkg/localcluster"
)

// DialInside dials from a node's network, as a program on its host would.
func (c *Cluster) DialInside(ip string) func(context.Context, string, string) (net.Conn, error) {
	namespace := c.ProcPath(ip, "ns/net")
	return func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		file, err := os.Open(namespace)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		var dialled sync.WaitGroup
		dialled.Go(func() {
			// The thread stays locked, so that no other goroutine runs in the node's network.
			runtime.LockOSThread()
			if err = unix.Setns(int(file.Fd()), unix.CLONE_NEWNET); err == nil {
				conn, err = new(net.Dialer).DialContext(ctx, network, address)
			}
		})
		dialled.Wait()
		return conn, err
	}
}

// ExpectWritesThroughout writes ten times a second through each node's KubePrism, with a stock
// client, during a change. No write may fail, and no gap between two may exceed a second.
func (c *Cluster) ExpectWritesThroughout(t *testing.T, change func()) {
	t.Helper()
	stops := map[string]func() Outage{}
	for _, ip := range c.IPs {
		config, err := clientcmd.BuildConfigFromFlags("https://127.0.0.1:7445", c.Kubeconfig())
		require.NoError(t, err)
		config.Timeout, config.QPS, config.Dial = 30*time.Second, -1, c.DialInside(ip)
		client, err := kubernetes.NewForConfig(config)
		require.NoError(t, err)
		configMaps, count := client.CoreV1().ConfigMaps(metav1.NamespaceDefault), 0
		counter, err := configMaps.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "counter-"}}, metav1.CreateOptions{})
		require.NoError(t, err)
		stops[ip] = Probe(t, func(ctx context.Context) error {
			count++
			began := time.Now()
			_, err := configMaps.Update(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: counter.Name}, Data: map[string]string{"count": strconv.Itoa(count)}}, metav1.UpdateOptions{})
			if took := time.Since(began); err != nil || took > time.Second/2 {
				t.Logf("%s: the write at %s took %s; its error: %v", ip, began.Format(time.StampMilli), took, err)
			}
			return err
		})
	}
	change()
	for ip, stop := range stops {
		outage := stop()
		t.Logf("%s: %d of %d writes through KubePrism failed; the longest gap was %s", ip, outage.Failures, outage.Probes, outage.Longest)
		assert.Positive(t, outage.Probes, ip)
		assert.Zero(t, outage.Failures, ip)
		assert.LessOrEqual(t, outage.Longest, time.Second, ip)
	}
}

// ExpectWorkWithoutAgent freezes a worker's agent for a time, and then kills it and keeps it down
// for a time. Throughout, the Node must be Ready, renew its lease and start new pods.
func (c *Cluster) ExpectWorkWithoutAgent(t *testing.T, worker localcluster.Node, each time.Duration) {
	t.Helper()
	ip := worker.Address.String()
	c.Settled(t, ip)
	processes := c.PIDs(t, ip, "kubeprism", "kubelet", "containerd")
	require.Len(t, processes, 3)
	ready := c.Kubectl("get", "node", worker.Name, "-o", `jsonpath={range .status.conditions[?(@.type=="Ready")]}{.status} since {.lastTransitionTime}{end}`)
	readySince := ready.Run(t)
	require.Contains(t, readySince, "True")
	renewal := c.Kubectl("-n", corev1.NamespaceNodeLease, "get", "lease", worker.Name, "-o", "jsonpath={.spec.renewTime}")
	expectWork := func() {
		for end, first := time.Now().Add(each), true; first || time.Now().Before(end); first = false {
			last := renewal.Run(t)
			c.WebPod(t, "without-agent", worker.Name)
			c.Kubectl("delete", "pod", "without-agent", "--timeout="+Patience.String()).Run(t)
			Eventually(t, func(t *assert.CollectT) { assert.NotEqual(t, last, renewal.Run(t)) })
			require.Equal(t, readySince, ready.Run(t))
		}
	}

	require.True(t, c.Signal(ip, "agent", syscall.SIGSTOP))
	defer c.Signal(ip, "agent", syscall.SIGCONT)
	expectWork()

	// The node's PID 1 would start another agent.
	require.NoError(t, syscall.Kill(worker.PID, syscall.SIGSTOP))
	resume := sync.OnceFunc(func() { assert.NoError(t, syscall.Kill(worker.PID, syscall.SIGCONT)) })
	defer resume()
	require.True(t, c.Crash(ip, "agent"))
	expectWork()
	require.False(t, c.Signal(ip, "agent", 0), "an agent has run")

	resume()
	c.Settled(t, ip)
	assert.Contains(t, c.Talosctl(ip, "service", "kubeprism").Run(t), "Adopted")
	assert.Equal(t, processes, c.PIDs(t, ip, "kubeprism", "kubelet", "containerd"))
}
