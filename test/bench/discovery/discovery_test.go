//go:build e2e && long && linux

// Package discovery_test measures the Kubernetes registry against a real API
// server with no kubelets. The controllers run in this process, with the
// credentials of an administrator.
package discovery_test

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/cluster"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tholepin/thole/internal/agent/controllers/discovery"
	"github.com/tholepin/thole/internal/agent/controllers/nodeobject"
	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
	"github.com/tholepin/thole/internal/testutil/testnode"
	"github.com/tholepin/thole/test/e2e/bareapi"
	"github.com/tholepin/thole/test/e2e/harness"
)

const samples = 200

func TestMain(m *testing.M) { bareapi.Main(m) }

func TestKubernetesRegistry(t *testing.T) {
	server, created := bareapi.Start(t), 0
	table := "| Nodes | Change to Member, median | 99th percentile | Writes per irrelevant update | Live heap | Resident memory |\n|---|---|---|---|---|---|\n"
	for _, size := range []int{50, 500, 5000} {
		var group errgroup.Group
		group.SetLimit(16)
		for ; created < size; created++ {
			object := testnode.New(created)
			group.Go(func() error {
				_, err := server.CoreV1().Nodes().Create(t.Context(), object, metav1.CreateOptions{})
				return err
			})
		}
		require.NoError(t, group.Wait())
		t.Run(fmt.Sprint(size), func(t *testing.T) { table += measure(t, server, size) })
	}
	fmt.Print(table)
}

// memory returns, in MiB, what is resident now and what a collection leaves.
func memory(t *testing.T) (resident, live float64) {
	statm, err := os.ReadFile("/proc/self/statm")
	require.NoError(t, err)
	var size, pages int
	_, err = fmt.Sscan(string(statm), &size, &pages)
	require.NoError(t, err)
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(pages*os.Getpagesize()) / (1 << 20), float64(stats.HeapAlloc) / (1 << 20)
}

// countWrites counts the changes to everything that discovery publishes.
func countWrites(t *testing.T, env *reconciletest.Env) *atomic.Int64 {
	events, count := make(chan state.Event), new(atomic.Int64)
	for _, ref := range []resources.Ref{resources.RawAffiliates, resources.Affiliates, resources.Members, resources.Endpoints, resources.Diagnostics} {
		require.NoError(t, env.State.WatchKind(t.Context(), ref.Pointer(), events))
	}
	go func() {
		for {
			select {
			case <-events:
				count.Add(1)
			case <-t.Context().Done():
				return
			}
		}
	}()
	return count
}

func measure(t *testing.T, server *bareapi.Server, size int) string {
	env, nodes := server.ControlPlane(t), kube.NewNodes()
	env.SetNode(testconfig.Node(t, machine.TypeWorker, `cluster: {discovery: {registries: {kubernetes: {disabled: false}, service: {disabled: true}}}}`))
	disk, err := store.Open(t.TempDir())
	require.NoError(t, err)
	debug.FreeOSMemory()
	residentBefore, liveBefore := memory(t)

	env.Start(append(discovery.Controllers(disk, nodes, "Linux", time.Now), nodeobject.Watch(nodes))...)
	harness.Eventually(t, func(t *assert.CollectT) { assert.Equal(t, size+1, len(resources.Members.List(env))) })

	patch := func(i int, text string, subresources ...string) {
		_, err := server.CoreV1().Nodes().Patch(t.Context(), testnode.Name(i%size), types.StrategicMergePatchType, []byte(text), metav1.PatchOptions{}, subresources...)
		require.NoError(t, err)
	}
	// The time includes the API server's own handling of the write.
	change := func(i int) time.Duration {
		address := fmt.Sprintf("2001:db8::%d:%d", size, i+1)
		ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
		defer cancel()
		events := make(chan state.Event, 4)
		require.NoError(t, env.State.Watch(ctx, resources.Members.ID(testnode.Name(i%size)).Pointer(), events))
		began := time.Now()
		patch(i, fmt.Sprintf(`{"metadata": {"annotations": {%q: %q}}}`, constants.NetworkSelfIPsAnnotation, address))
		for {
			select {
			case event := <-events:
				if strings.Contains(fmt.Sprint(resources.SpecOf[cluster.MemberSpec](event.Resource).Addresses), address+"]") {
					return time.Since(began)
				}
			case <-ctx.Done():
				require.FailNow(t, "the Member did not change")
			}
		}
	}
	var delays []time.Duration
	for i := range samples {
		delays = append(delays, change(i))
	}
	slices.Sort(delays)

	// Events come in order, so the change that follows shows that these were seen.
	const writesOfAChange = 3
	writes := countWrites(t, env)
	for i := range samples / 2 {
		patch(i, fmt.Sprintf(`{"status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": %q}]}}`, time.Unix(int64(1000*size+i), 0).Format(time.RFC3339)), "status")
		patch(i, fmt.Sprintf(`{"metadata": {"labels": {"round": "%d-%d"}}}`, size, i))
	}
	change(samples)
	harness.Eventually(t, func(t *assert.CollectT) { assert.GreaterOrEqual(t, writes.Load(), int64(writesOfAChange)) })
	irrelevant := writes.Load() - writesOfAChange
	assert.Zero(t, irrelevant)

	resident, live := memory(t)
	return fmt.Sprintf("| %d | %.1f ms | %.1f ms | %g | +%.1f MiB | +%.1f MiB |\n", size, 1000*delays[samples/2].Seconds(), 1000*delays[samples*99/100-1].Seconds(),
		float64(irrelevant)/samples, live-liveBefore, resident-residentBefore)
}
