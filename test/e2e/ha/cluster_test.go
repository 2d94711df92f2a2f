//go:build e2e && long

package ha

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/discovery"

	"github.com/tholepin/thole/test/e2e/faults"
	"github.com/tholepin/thole/test/e2e/harness"
)

// backup is all that is left of a cluster whose hosts are gone.
type backup struct {
	dir string
	// saved are the writes before the snapshot, and lost those after it.
	saved, lost faults.History
}

func (b *backup) path(name string) string { return filepath.Join(b.dir, name) }

func TestThreeControlPlanes(t *testing.T) {
	b := &backup{dir: t.TempDir()}
	t.Run("running", func(t *testing.T) {
		c := harness.Create(t, faults.Options("ha"))
		t.Run("a hung agent gives up the virtual IP", func(t *testing.T) { hangHolder(t, c) })
		t.Run("a power cut moves the virtual IP and KubePrism's connections", func(t *testing.T) { cutHolder(t, c) })
		t.Run("faults lose no write", func(t *testing.T) { b.saved = faults.Run(t, c, 1, len(faults.Kinds)) })
		t.Run("backup", func(t *testing.T) { b.take(t, c) })
	})
	require.NotEmpty(t, b.lost, "there is no backup to recover from")
	t.Run("recovered on empty hosts", b.recover)
}

// holder waits until one node has the virtual IP, and it is none of those given.
func holder(t *testing.T, c *harness.Cluster, except ...string) (ip string) {
	t.Helper()
	harness.Eventually(t, func(t *assert.CollectT) {
		holders := faults.Holders(c)
		require.Len(t, holders, 1)
		ip = holders[0]
		assert.NotContains(t, except, ip)
	})
	return ip
}

// hangHolder is a kill after which no agent comes back to tidy up.
func hangHolder(t *testing.T, c *harness.Cluster) {
	faults.GuardSharedAddress(t, c)
	first := holder(t, c)
	require.True(t, c.Signal(first, "agent", syscall.SIGSTOP))
	defer c.Signal(first, "agent", syscall.SIGCONT)
	second := holder(t, c, first)
	require.True(t, c.Signal(first, "agent", syscall.SIGCONT))

	for ip, held := range map[string]string{first: "false", second: "true"} {
		harness.Eventually(t, func(t *assert.CollectT) {
			assert.Equal(t, held, ctl(c, ip, "get", "sharedaddresses", "-o", "jsonpath={.spec.held}").Run(t))
		})
	}
	c.Kubectl("get", "nodes").Run(t)
}

func cutHolder(t *testing.T, c *harness.Cluster) {
	faults.GuardSharedAddress(t, c)
	victim := holder(t, c)
	observer := c.IPs[(slices.Index(c.IPs, victim)+1)%len(c.IPs)]
	for _, ip := range c.IPs {
		harness.Eventually(t, func(t *assert.CollectT) {
			if ip != observer {
				assert.Contains(t, ctl(c, observer, "get", "kubeprismconfigs", "-o", "yaml").Run(t), "host: "+ip+"\n")
			}
			assert.Equal(t, "true", ctl(c, ip, "get", "apiserverstatuses", "-o", "jsonpath={.spec.ready}").Run(t))
		})
	}

	// Two of the observer's three other upstreams are the victim, so once its own API
	// server has gone, some of these connections lead there.
	var inside []*pinger
	for range 8 {
		inside = append(inside, startPinger(t, c, "127.0.0.1:7445", c.DialInside(observer)))
	}
	outside := startPinger(t, c, faults.SharedAddress+":6443", nil)
	all := append([]*pinger{outside}, inside...)
	longestGap(t, all...)
	require.True(t, c.Crash(observer, "kube-apiserver"))
	t.Logf("longest gap through KubePrism when its API server is killed: %s", longestGap(t, inside...))

	c.CutPower(t, victim)
	t.Logf("longest gap through KubePrism in a power cut: %s", longestGap(t, inside...))
	t.Logf("longest gap at the virtual IP in a power cut: %s", longestGap(t, outside))
	holder(t, c, victim)
	for _, p := range all {
		p.stop()
	}
	c.RestorePower(t, victim)
}

// pinger asks an API server for its version, over and over.
type pinger struct {
	stop func()

	mu      sync.Mutex
	answers int
	last    time.Time
	gap     time.Duration
}

// startPinger keeps to one connection for as long as KubePrism lets it. With no dial
// function it is a client that gives up on a silent connection and makes another.
func startPinger(t *testing.T, c *harness.Cluster, address string, dial func(context.Context, string, string) (net.Conn, error)) *pinger {
	config := faults.Access(t, c, address)
	if config.Dial = dial; dial == nil {
		config.NextProtos, config.Timeout, config.Dial = []string{"http/1.1"}, time.Second, (&net.Dialer{Timeout: time.Second}).DialContext
	}
	client, err := discovery.NewDiscoveryClientForConfig(config)
	require.NoError(t, err)
	p := &pinger{last: time.Now()}
	p.stop = faults.Repeat(t, 100*time.Millisecond, func(ctx context.Context) {
		if client.RESTClient().Get().AbsPath("/version").MaxRetries(0).Do(ctx).Error() == nil {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.answers, p.gap, p.last = p.answers+1, max(p.gap, time.Since(p.last)), time.Now()
		}
	})
	return p
}

// longestGap waits until each pinger has had more answers, and returns the longest
// time without one since it was last called.
func longestGap(t *testing.T, pingers ...*pinger) (longest time.Duration) {
	t.Helper()
	for _, p := range pingers {
		p.mu.Lock()
		p.answers = 0
		p.mu.Unlock()
	}
	for _, p := range pingers {
		require.Eventually(t, func() bool {
			p.mu.Lock()
			defer p.mu.Unlock()
			longest, p.gap = max(longest, p.gap), 0
			return p.answers > 2
		}, harness.Patience, 20*time.Millisecond)
	}
	return longest.Round(10 * time.Millisecond)
}

func (b *backup) take(t *testing.T, c *harness.Cluster) {
	c.Kubectl("create", "secret", "generic", "precious", "--from-literal=word=rowlock").Run(t)
	c.Talosctl(c.IPs[1], "etcd", "snapshot", b.path("snapshot")).Run(t)
	config := c.Talosctl(c.IPs[0], "get", "machineconfig", "v1alpha1", "-o", "jsonpath={.spec}").Run(t)
	require.NoError(t, os.WriteFile(b.path("config"), []byte(config), 0o600))
	copyFile(t, c.Talosconfig(), b.path("talosconfig"))
	copyFile(t, c.Kubeconfig(), b.path("kubeconfig"))

	traffic := faults.StartTraffic(t, c)
	traffic.Await(t, 1, faults.SharedAddress)
	b.lost = traffic.Stop()
}

func (b *backup) recover(t *testing.T) {
	options := faults.Options("ha")
	options.NoConfig, options.Patches = true, nil
	c := harness.Create(t, options)
	copyFile(t, b.path("talosconfig"), c.Talosconfig())
	copyFile(t, b.path("kubeconfig"), c.Kubeconfig())
	for _, ip := range c.IPs {
		ctl(c, ip, "apply-config", "--insecure", "--file", b.path("config")).Run(t)
	}
	harness.Eventually(t, func(t *assert.CollectT) { ctl(c, c.IPs[2], "version").Run(t) })
	ctl(c, c.IPs[2], "bootstrap", "--recover-from", b.path("snapshot")).Run(t)

	for _, ip := range c.IPs {
		harness.Eventually(t, func(t *assert.CollectT) {
			assert.Equal(t, "rowlock", c.Kubectl("--server", "https://"+ip+":6443", "--request-timeout=5s", "get", "secret", "precious",
				"-o", "go-template={{.data.word | base64decode}}").Run(t))
		})
	}
	assert.Len(t, members(t, c, c.IPs[0]), 3)
	for _, ip := range c.IPs {
		stored := faults.Stored(t, c, ip)
		assert.NoError(t, b.saved.Check(stored, 1), ip)
		// A recovery does lose what came after the snapshot, and the checker must see it.
		assert.ErrorContains(t, b.lost.Check(stored, 0), "is lost")
	}
	c.Talosctl(c.IPs[0], "health", "--wait-timeout", harness.Patience.String()).Run(t)
}

func copyFile(t *testing.T, from, to string) {
	content, err := os.ReadFile(from)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(to, content, 0o600))
}
