//go:build e2e

package harness

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

// Client returns a Kubernetes client whose requests give up after a time.
func (c *Cluster) Client(t *testing.T, timeout time.Duration) kubernetes.Interface {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", c.Kubeconfig())
	require.NoError(t, err)
	config.Timeout, config.QPS = timeout, -1
	client, err := kubernetes.NewForConfig(config)
	require.NoError(t, err)
	return client
}

// Containers returns the PID of each running container of a node, by "namespace/pod:container".
func (c *Cluster) Containers(t require.TestingT, ip string) map[string]string {
	running := map[string]string{}
	for line := range strings.Lines(c.Talosctl(ip, "containers", "-k").Run(t)) {
		if fields := strings.Fields(line); len(fields) > 4 && fields[len(fields)-1] == "CONTAINER_RUNNING" {
			id := fields[3]
			running[id[:strings.LastIndex(id, ":")]] = fields[len(fields)-2]
		}
	}
	return running
}

// PIDs returns the processes of a node that have a name.
func (c *Cluster) PIDs(t require.TestingT, ip string, names ...string) []string {
	return strings.Fields(c.OnNode(ip, append([]string{"busybox", "pidof"}, names...)...).Run(t))
}

// AgentPID returns the PID of a node's agent.
func (c *Cluster) AgentPID(t require.TestingT, ip string) string {
	pids := slices.DeleteFunc(c.PIDs(t, ip, "thole"), func(pid string) bool { return pid == "1" })
	require.Len(t, pids, 1)
	return pids[0]
}

// Spec returns a field of a resource's spec, named by JSONPath.
func (c *Cluster) Spec(t require.TestingT, ip, typ, id, path string) string {
	return strings.Trim(c.Talosctl(ip, "get", typ, id, "-o", "jsonpath={.spec"+path+"}").Run(t), `"`)
}

// Settled waits until a node is ready and none of its controllers waits for anything.
func (c *Cluster) Settled(t *testing.T, ip string) {
	t.Helper()
	Eventually(t, func(t *assert.CollectT) {
		assert.Empty(t, c.Talosctl(ip, "get", "waits", "-o", "jsonpath={.spec.reason}").Run(t))
		assert.Equal(t, "true", c.Spec(t, ip, "machinestatus", "machine", ".status.ready"))
	})
}

// Outage is the result of Probe.
type Outage struct {
	Probes, Failures int
	// Longest is the longest time from one success to the next.
	Longest time.Duration
}

// Probe calls a function ten times a second until stop is called.
func Probe(t *testing.T, probe func(context.Context) error) (stop func() Outage) {
	ended, done := make(chan struct{}), make(chan Outage, 1)
	go func() {
		var outage Outage
		ticker := time.NewTicker(100 * time.Millisecond)
		defer ticker.Stop()
		for last := time.Now(); ; {
			select {
			case <-ended:
				done <- outage
				return
			case <-ticker.C:
			}
			if outage.Probes++; probe(context.Background()) != nil {
				outage.Failures++
			} else {
				outage.Longest, last = max(outage.Longest, time.Since(last)), time.Now()
			}
		}
	}()
	stop = sync.OnceValue(func() Outage {
		close(ended)
		return <-done
	})
	t.Cleanup(func() { stop() })
	return stop
}

// killAtEachStep kills the agent whenever the step of its intent has changed, and
// prints the steps that it saw.
const killAtEachStep = `
intent=/var/lib/thole/state/intent.json
until [ -f $intent ]; do :; done
while [ -f $intent ]; do
	step=$(grep -s '"step"' $intent)
	if [ -n "$step" ] && [ "$step" != "$last" ]; then
		for pid in $(busybox pidof thole); do [ $pid = 1 ] || kill -9 $pid; done
		echo $step
		last=$step
	fi
done`

// ResetWithKills resets a node gracefully, killing its agent at each step, and
// waits until it is in maintenance mode.
func (c *Cluster) ResetWithKills(t *testing.T, ip string) {
	t.Helper()
	steps := make(chan string, 1)
	go func() {
		seen, _ := c.OnNode(ip, "timeout", "300", "sh", "-c", "touch /run/killer;"+killAtEachStep).Try()
		steps <- seen
	}()
	Eventually(t, func(t *assert.CollectT) { c.OnNode(ip, "test", "-e", "/run/killer").Run(t) })
	// The first kill may come before the agent has answered the call.
	_, refusal := c.Talosctl(ip, "reset", "--wait=false").Try()
	assert.Contains(t, <-steps, "stopAllServices", refusal)
	Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, c.Talosctl(ip, "get", "machinestatus", "--insecure").Run(t), "maintenance")
	})
}
