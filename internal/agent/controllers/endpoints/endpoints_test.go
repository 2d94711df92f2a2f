package endpoints

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func TestFromConfig(t *testing.T) {
	env := reconciletest.New(t)
	env.SetNode(testconfig.Node(t, machine.TypeWorker))
	env.Start(FromConfig())
	env.Eventually(func(t *assert.CollectT) { assert.Equal(t, []string{"198.51.100.10"}, resources.ControlPlaneHosts(env)) })

	env.SetNode(testconfig.Node(t, machine.TypeWorker, `cluster: {controlPlane: {endpoint: "https://localhost:6443"}}`))
	env.Eventually(func(t *assert.CollectT) {
		assert.Subset(t, resources.ControlPlaneHosts(env), []string{"127.0.0.1", "localhost"})
	})

	resources.Model.Remove(env)
	env.Eventually(func(t *assert.CollectT) { assert.Empty(t, resources.ControlPlaneHosts(env)) })
}

func TestFromKubernetesKeepsTheLastListWhileTheWatchFails(t *testing.T) {
	fail := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		select {
		case <-fail:
			w.WriteHeader(http.StatusForbidden)
			return
		default:
		}
		if !r.URL.Query().Has("watch") {
			_, _ = io.WriteString(w, `{"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSliceList", "items": [{"metadata": {"name": "kubernetes"},
				"endpoints": [{"addresses": ["192.0.2.2", "not an address"]}, {"addresses": ["192.0.2.1", "192.0.2.2"]}]}]}`)
			return
		}
		_ = http.NewResponseController(w).Flush()
		select {
		case <-fail:
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(server.Close)

	env, want := reconciletest.New(t), []string{"192.0.2.1", "192.0.2.2"}
	resources.KubeAccess.Put(env, resources.Access{Server: server.URL})
	env.Start(FromKubernetes())
	env.Eventually(func(t *assert.CollectT) { assert.Equal(t, want, resources.ControlPlaneHosts(env)) })
	close(fail)
	env.Eventually(func(t *assert.CollectT) { assert.True(t, env.Wait("api-server-endpoints").Failing) })
	assert.Equal(t, want, resources.ControlPlaneHosts(env))
}
