//go:build e2e

package manifests

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/test/e2e/bareapi"
)

func TestMain(m *testing.M) { bareapi.Main(m) }

// plane is a control plane's manifest controllers, on a real API server.
type plane struct {
	*reconciletest.Env
	t      *testing.T
	api    *bareapi.Server
	name   string
	disk   *store.Store
	timing Timing
	stop   func()

	applier *Applier
}

// newPlane returns one that is not running. Its inventory and the Lease go with the test.
func newPlane(t *testing.T, api *bareapi.Server, name string) *plane {
	disk, err := store.Open(t.TempDir())
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, api.CoreV1().ConfigMaps(metav1.NamespaceSystem).DeleteCollection(context.Background(), metav1.DeleteOptions{}, inventorySelector))
		assert.NoError(t, api.CoordinationV1().Leases(metav1.NamespaceSystem).DeleteCollection(context.Background(), metav1.DeleteOptions{},
			metav1.ListOptions{FieldSelector: "metadata.name=" + leaseName}))
	})
	timing := Timing{PeerTimeout: time.Hour, Recheck: time.Hour, LeaseDuration: 10 * time.Second, LeaseRetry: 100 * time.Millisecond}
	return &plane{t: t, api: api, name: name, disk: disk, timing: timing, stop: func() {}}
}

// boot starts the agent anew, with nothing in memory.
func (p *plane) boot(patches ...string) *plane {
	p.stop()
	p.Env = p.api.ControlPlane(p.t)
	p.configure(patches...)
	p.applier = NewApplier(p.timing)
	p.stop = p.Start(Render(p.disk, p.timing), p.applier.Controller())
	return p
}

func (p *plane) configure(patches ...string) { p.SetNode(controlPlane(p.t, p.name, patches...)) }

// expect waits for an object's status.
func (p *plane) expect(id string, state resources.ObjectState, reason string) {
	p.t.Helper()
	p.Eventually(func(t *assert.CollectT) {
		status := resources.ManifestObjects.ID(id).Get(p)
		require.NotNil(t, status, id)
		assert.Equal(t, state, status.State, "%s: %s", id, status.Reason)
		assert.Contains(t, status.Reason, reason, id)
	})
}

// expectForgotten waits until an object has no status.
func (p *plane) expectForgotten(id string) {
	p.t.Helper()
	p.Eventually(func(t *assert.CollectT) { assert.Nil(t, resources.ManifestObjects.ID(id).Get(p), id) })
}

// expectData waits until a ConfigMap in "default" has the data, or with nil until it is gone.
func (p *plane) expectData(name string, data map[string]string) {
	p.t.Helper()
	p.Eventually(func(t *assert.CollectT) {
		live, err := p.api.CoreV1().ConfigMaps(metav1.NamespaceDefault).Get(p.t.Context(), name, metav1.GetOptions{})
		if data == nil {
			assert.True(t, apierrors.IsNotFound(err), "%s exists", name)
			return
		}
		require.NoError(t, err)
		assert.Equal(t, data, live.Data, name)
	})
}

func (p *plane) live(name string) *corev1.ConfigMap {
	p.t.Helper()
	live, err := p.api.CoreV1().ConfigMaps(metav1.NamespaceDefault).Get(p.t.Context(), name, metav1.GetOptions{})
	require.NoError(p.t, err)
	return live
}

// edit changes a ConfigMap in "default" as another program would.
func (p *plane) edit(manager, name, patch string) {
	p.t.Helper()
	_, err := p.api.CoreV1().ConfigMaps(metav1.NamespaceDefault).
		Patch(p.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{FieldManager: manager})
	require.NoError(p.t, err)
}

// settle waits until the controllers have nothing left to do.
func (p *plane) settle() {
	p.t.Helper()
	p.Eventually(func(t *assert.CollectT) {
		set, status := resources.WantedManifests.Get(p), resources.ManifestStatus.Get(p)
		require.NotNil(t, set)
		require.NotNil(t, status)
		assert.Equal(t, set.Manifests, status.ManifestsApplied)
		assert.Empty(t, resources.Waits.List(p), p.Wait("manifests-apply").Reason)
	})
}

// data turns "a=1" and the like into a map.
func data(pairs ...string) map[string]string {
	all := map[string]string{}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		all[key] = value
	}
	return all
}
