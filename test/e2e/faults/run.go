//go:build e2e

package faults

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/test/e2e/harness"
)

const (
	// writesDuring is how many writes each other node must accept while a fault lasts.
	writesDuring = 20
	// writesAfter is how many writes every client must make before the next fault.
	writesAfter = 5
)

type run struct {
	*harness.Cluster
	traffic *Traffic
}

// Run takes a cluster made with Options through a schedule, and returns what the clients saw.
func Run(t *testing.T, c *harness.Cluster, seed uint64, count int) History {
	GuardSharedAddress(t, c)
	r := run{Cluster: c, traffic: StartTraffic(t, c)}
	r.awaitHealed(t)
	for i, fault := range Schedule(seed, count, len(c.IPs)) {
		ip, started := c.IPs[fault.Node], time.Now()
		if fault.Leader {
			ip = r.leader(t)
		}
		r.inject(t, fault.Kind, ip)
		r.awaitHealed(t)
		t.Logf("fault %d: %s on %s, over after %s", i+1, fault.Kind, ip, time.Since(started).Round(100*time.Millisecond))
	}
	history := r.traffic.Stop()

	var attempted, acknowledged int
	for _, writes := range history {
		attempted, acknowledged = attempted+len(writes), acknowledged+Acknowledged(writes)
	}
	t.Logf("seed %d, %d faults: %d of %d writes acknowledged", seed, count, acknowledged, attempted)
	for _, ip := range c.IPs {
		assert.NoError(t, history.Check(Stored(t, c, ip), count*(writesAfter+writesDuring/4)), "on %s", ip)
	}
	_, err := c.Talosctl(c.IPs[0], "health", "--wait-timeout", (2 * harness.Patience).String()).Try()
	assert.NoError(t, err)
	return history
}

func (r run) awaitHealed(t *testing.T) {
	r.traffic.Await(t, writesAfter, append([]string{SharedAddress}, r.IPs...)...)
	healthy := regexp.MustCompile(`\s(etcd|kubelet)\s+Running\s+OK\s`)
	harness.Eventually(t, func(t *assert.CollectT) {
		services := r.Talosctl(strings.Join(r.IPs, ","), "services").Run(t)
		assert.Len(t, healthy.FindAllString(services, -1), 2*len(r.IPs), services)
	})
}

func (r run) leader(t *testing.T) (ip string) {
	harness.Eventually(t, func(t *assert.CollectT) {
		// The columns are the node, its member, the database's size, and later the leader.
		for line := range strings.Lines(r.Talosctl(strings.Join(r.IPs, ","), "etcd", "status").Run(t)) {
			if row := strings.Fields(line); len(row) > 2 && slices.Contains(r.IPs, row[0]) && slices.Contains(row[2:], row[1]) {
				ip = row[0]
			}
		}
		assert.NotEmpty(t, ip)
	})
	return ip
}

// inject applies a fault to a node, waits until the other nodes have accepted writes, and then
// removes the fault.
func (r run) inject(t *testing.T, kind Kind, ip string) {
	others := slices.DeleteFunc(slices.Clone(r.IPs), func(other string) bool { return other == ip })
	endure := func() { r.traffic.Await(t, writesDuring, others...) }
	switch kind {
	case KillAgent, KillEtcd, KillKubelet:
		require.True(t, r.Crash(ip, strings.TrimPrefix(string(kind), "kill ")))
		endure()
	case FreezeAgent:
		require.True(t, r.Signal(ip, "agent", syscall.SIGSTOP))
		// The node's own API server must go on too.
		r.traffic.Await(t, writesDuring, r.IPs...)
		harness.Eventually(t, func(t *assert.CollectT) { assert.NotContains(t, Holders(r.Cluster), ip) })
		require.True(t, r.Signal(ip, "agent", syscall.SIGCONT))
	case ChangeConfig:
		lifetime := fmt.Sprint(time.Now().Unix(), "s")
		r.Patch(t, ip, `{cluster: {apiServer: {extraArgs: {event-ttl: `+lifetime+`}}}}`)
		endure()
		require.True(t, r.Crash(ip, "agent"))
		r.Settled(t, ip)
		assert.Contains(t, r.Talosctl(ip, "get", "staticpods", "kube-apiserver", "--output=yaml").Run(t), "--event-ttl="+lifetime)
	case PowerCut:
		r.CutPower(t, ip)
		endure()
		r.RestorePower(t, ip)
	case Blackout:
		r.CutPower(t, r.IPs...)
		r.RestorePower(t, r.IPs...)
	case Partition:
		// The clients still reach the node, and it must acknowledge nothing that the others lack.
		r.OnNode(ip, "nft", "-f", "-").With(fmt.Sprintf(partitionRules, strings.Join(others, ", "))).Run(t)
		endure()
		harness.Eventually(t, func(t *assert.CollectT) { assert.NotContains(t, Holders(r.Cluster), ip) })
		r.OnNode(ip, "nft", "delete", "table", "inet", "fault").Run(t)
	case FullDisk:
		r.moveState(t, ip, ontoSmallDisk)
		r.traffic.Await(t, 1, ip)
		r.OnNode(ip, "sh", "-ec", fillSmallDisk).Run(t)
		assert.Contains(t, r.Talosctl(ip, "patch", "mc", "--patch", `{machine: {nodeLabels: {disk: full}}}`).Fail(t), "no space left")
		endure()
		// Restart etcd: it preallocates its log, so it may not have noticed the full disk.
		r.Crash(ip, "etcd")
		endure()
		r.OnNode(ip, "rm", "/run/disk/filler").Run(t)
		r.traffic.Await(t, 1, ip)
		r.moveState(t, ip, offSmallDisk)
	}
}

const partitionRules = `table inet fault {
	chain in { type filter hook prerouting priority -400; ip saddr { %[1]s } drop; }
	chain out { type filter hook postrouting priority 400; ip daddr { %[1]s } drop; }
}
`

// A node shares the machine's disk, so the full-disk fault first moves the node's state to a small
// tmpfs.
const (
	ontoSmallDisk = `mkdir -p /run/disk
mount -t tmpfs -o size=$(($(du -sm /var/lib/etcd | cut -f1) + 200))m tmpfs /run/disk
for dir in /var/lib/etcd /var/lib/thole/state; do cp -a $dir /run/disk/; mount --bind /run/disk/${dir##*/} $dir; done`
	fillSmallDisk = `mountpoint -q /run/disk; ! cat /dev/zero >/run/disk/filler`
	offSmallDisk  = `for dir in /var/lib/etcd /var/lib/thole/state; do umount -l $dir; rm -r $dir; cp -a /run/disk/${dir##*/} $dir; done
umount -l /run/disk`
)

// moveState runs a script while neither the agent nor etcd can write.
func (r run) moveState(t *testing.T, ip, script string) {
	require.True(t, r.Signal(ip, "agent", syscall.SIGSTOP))
	defer r.Crash(ip, "agent")
	harness.Eventually(t, func(t *assert.CollectT) { assert.False(t, r.Crash(ip, "etcd")) })
	r.OnNode(ip, "sh", "-ec", script).Run(t)
}
