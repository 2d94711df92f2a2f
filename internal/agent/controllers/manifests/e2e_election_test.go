//go:build e2e

package manifests

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/test/e2e/bareapi"
)

func leaseHolder(t require.TestingT, api *bareapi.Server) string {
	lease, err := api.CoordinationV1().Leases(metav1.NamespaceSystem).Get(context.Background(), leaseName, metav1.GetOptions{})
	require.NoError(t, err)
	return *lease.Spec.HolderIdentity
}

// leaveLease makes the Lease what a leader leaves behind when it dies.
func leaveLease(t *testing.T, api *bareapi.Server, holder string, duration time.Duration) {
	const lease = `{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: %s, namespace: kube-system}, spec: {holderIdentity: %s, leaseDurationSeconds: %.0f}}`
	api.Kubectl("apply", "--server-side", "--force-conflicts", "-f", "-").With(fmt.Sprintf(lease, leaseName, holder, duration.Seconds())).Run(t)
}

func onlyTheLeaderWrites(t *testing.T, api *bareapi.Server) {
	const bad = "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: refused, labels: {a: '!'}}}\n"
	before := inline(t, "app", configMap("led-edited", "a: x")+configMap("led-removed", "a: x"))
	after := inline(t, "app", configMap("led-edited", "a: z")+configMap("led-added", "a: z")+bad)
	a, b := newPlane(t, api, "a").boot(before), newPlane(t, api, "b")
	a.settle()
	a.stop()
	leaveLease(t, api, "a", time.Hour)
	require.NoError(t, api.CoreV1().ConfigMaps(metav1.NamespaceSystem).Delete(t.Context(), inventoryPrefix+"a", metav1.DeleteOptions{}))

	b.boot(before).settle()
	b.configure(after)
	for _, name := range []string{"led-edited", "led-removed", "led-added"} {
		b.expect("configmap/"+name, resources.ObjectDeferred, "the Lease kube-system/thole-manifests, which control plane a holds")
	}
	b.expect("configmap/refused", resources.ObjectFailed, "refuses its metadata.labels")
	b.Eventually(func(t *assert.CollectT) {
		assert.NotNil(t, resources.Diagnostics.ID("manifest-objects").Get(b))
		assert.NotNil(t, resources.ManifestErrors.ID("configmap/refused").Get(b))
		assert.NotContains(t, resources.ManifestStatus.Get(b).ManifestsApplied, "99-app")
	})
	assert.Equal(t, data("a=x"), b.live("led-edited").Data)
	assert.Equal(t, data("a=x"), b.live("led-removed").Data)
	b.expectData("led-added", nil)

	a.boot(after)
	b.expectForgotten("configmap/led-removed")
	b.expectData("led-removed", nil)
	for _, p := range []*plane{a, b} {
		p.expect("configmap/led-edited", resources.ObjectApplied, "")
		p.expect("configmap/led-added", resources.ObjectApplied, "")
		p.expect("configmap/refused", resources.ObjectFailed, "refuses its metadata.labels")
	}
	assert.Equal(t, data("a=z"), b.live("led-edited").Data)
}

func followerOnly(t *testing.T, api *bareapi.Server) {
	a := newPlane(t, api, "a").boot()
	a.settle()
	b, c := newPlane(t, api, "b").boot(), newPlane(t, api, "c").boot()
	b.settle()
	c.settle()
	require.Equal(t, "a", leaseHolder(t, api))

	// Two ask for the Lease at once.
	b.configure(inline(t, "b", configMap("only-b", "a: x")))
	c.configure(inline(t, "c", configMap("only-c", "a: x")))
	a.expectData("only-b", data("a=x"))
	a.expectData("only-c", data("a=x"))

	b.configure(inline(t, "b", configMap("only-b", "a: z")))
	a.expectData("only-b", data("a=z"))
	c.configure()
	a.expectData("only-c", nil)
	for _, p := range []*plane{a, b, c} {
		p.settle()
	}
	assert.Equal(t, "c", leaseHolder(t, api))
	assert.Equal(t, data("a=z"), a.live("only-b").Data)
}

// stopAndResume would time out if a Lease had to expire, since each lasts an hour.
func stopAndResume(t *testing.T, api *bareapi.Server) {
	leaveLease(t, api, "a", time.Hour)
	a, b := newPlane(t, api, "a"), newPlane(t, api, "b")
	a.timing.LeaseDuration, b.timing.LeaseDuration = time.Hour, time.Hour
	a.boot(inline(t, "app", configMap("resumed", "a: x"))).settle()
	a.expectData("resumed", data("a=x"))
	b.boot().settle()
	assert.Equal(t, "a", leaseHolder(t, api))

	a.stop()
	b.Eventually(func(t *assert.CollectT) { assert.Equal(t, "b", leaseHolder(t, api)) })

	resources.APIServerStatus.Put(b, resources.APIServerHealth{HasServed: true})
	b.Eventually(func(t *assert.CollectT) { assert.Empty(t, leaseHolder(t, api), "a leader needs its own API server") })
}

func deadLeader(t *testing.T, api *bareapi.Server) {
	leaveLease(t, api, "dead", 2*time.Second)
	a := newPlane(t, api, "a").boot(inline(t, "app", configMap("failed-over", "a: x")))
	a.expectData("failed-over", data("a=x"))
	a.settle()
	assert.Equal(t, "a", leaseHolder(t, api))
}

func deadRequester(t *testing.T, api *bareapi.Server) {
	leaveLease(t, api, "a", time.Hour)
	b := newPlane(t, api, "b").boot(inline(t, "b", configMap("never", "a: x")))
	b.Eventually(func(c *assert.CollectT) {
		stored, err := api.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(t.Context(), inventoryPrefix+"b", metav1.GetOptions{})
		require.NoError(c, err)
		assert.Contains(c, stored.Annotations, wantsLeaseKey)
	})
	b.stop()

	a := newPlane(t, api, "a").boot(inline(t, "a", configMap("unblocked", "a: x")))
	a.expectData("unblocked", data("a=x"))
	a.configure()
	a.expectData("unblocked", nil)
}

func staleLeader(t *testing.T, api *bareapi.Server) {
	old := inline(t, "app", configMap("moved-on", "a: x"))
	next := inline(t, "app", configMap("moved-on", "a: z")+configMap("newer", "a: z"))
	a, b := newPlane(t, api, "a"), newPlane(t, api, "b")
	a.timing.PeerTimeout = 600 * time.Millisecond
	b.boot(old).settle()
	b.stop()
	a.boot(next).settle()
	edited, added := a.live("moved-on"), a.live("newer")
	require.Equal(t, data("a=z"), edited.Data)
	a.stop()

	b.boot(old).expect("configmap/moved-on", resources.ObjectDeferred, "control plane a has another text")
	b.Eventually(func(t *assert.CollectT) { assert.Equal(t, "b", leaseHolder(t, api)) })
	b.configure(old, inline(t, "proof", configMap("written-by-b", "a: x")))
	b.expect("configmap/written-by-b", resources.ObjectApplied, "")
	assert.Equal(t, edited, b.live("moved-on"))
	assert.Equal(t, added, b.live("newer"))

	// Removing the other control plane for good deletes nothing that only it had.
	require.NoError(t, api.CoreV1().ConfigMaps(metav1.NamespaceSystem).Delete(t.Context(), inventoryPrefix+"a", metav1.DeleteOptions{}))
	b.expect("configmap/moved-on", resources.ObjectApplied, "")
	assert.Equal(t, added, b.live("newer"))
}
