//go:build e2e && long

package faults

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

// A rollback can keep a sole control plane's API server away for this long.
const longestAbsence = 90 * time.Second

func TestLeadersOutlastTheOnlyAPIServer(t *testing.T) {
	c := harness.Create(t, localcluster.Options{Name: "leaders"})
	ip := c.IPs[0]
	c.Settled(t, ip)
	leaders := c.PIDs(t, ip, "kube-controller-manager", "kube-scheduler")
	require.Len(t, leaders, 2)

	// A frozen kubelet starts no other API server.
	require.True(t, c.Signal(ip, "kubelet", syscall.SIGSTOP))
	defer c.Signal(ip, "kubelet", syscall.SIGCONT)
	require.True(t, c.Crash(ip, "kube-apiserver"))
	for end, ticks := time.Now().Add(longestAbsence), time.Tick(time.Second); time.Now().Before(end); <-ticks {
		require.Equal(t, leaders, c.PIDs(t, ip, "kube-controller-manager", "kube-scheduler"))
	}
	require.True(t, c.Signal(ip, "kubelet", syscall.SIGCONT))

	harness.Eventually(t, func(t *assert.CollectT) { c.Kubectl("get", "--raw", "/readyz").Run(t) })
	c.ExpectLeadersAtWork(t, "after")
	assert.Equal(t, leaders, c.PIDs(t, ip, "kube-controller-manager", "kube-scheduler"))
}
