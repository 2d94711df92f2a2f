package staticpods

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/netip"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

func TestServer(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	endpoint := Endpoint{Address: netip.MustParseAddrPort(taken.Addr().String()), Token: "right"}
	url := "http://" + endpoint.Address.String() + "/"

	get := func(t require.TestingT, token string) (status int, names []string) {
		request, err := http.NewRequest(http.MethodGet, url, nil)
		require.NoError(t, err)
		request.Header.Set("Authorization", "Bearer "+token)
		request.Close = true // A connection that has had the list would wait for the next.
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		var list corev1.PodList
		if json.Unmarshal(body, &list) == nil {
			assert.Equal(t, "PodList", list.Kind)
		}
		for _, pod := range list.Items {
			names = append(names, pod.Name)
		}
		return response.StatusCode, names
	}
	env := reconciletest.New(t)
	expect := func(status int, names ...string) {
		t.Helper()
		env.Eventually(func(t *assert.CollectT) {
			gotStatus, gotNames := get(t, "right")
			assert.Equal(t, status, gotStatus)
			assert.Equal(t, names, gotNames)
		})
	}
	put := func(id, name string) {
		resources.StaticPods.ID(id).Put(env, k8s.StaticPodSpec{Pod: config.Object{"metadata": config.Object{"name": name}}})
	}

	pods := &fakeRuntime{}
	stop := env.Start(Server(endpoint, pods, noGuard))
	env.Eventually(func(t *assert.CollectT) { assert.Contains(t, env.Wait("static-pod-server").Reason, "in use") })
	assert.Nil(t, resources.StaticPodServerStatus.Get(env), "the kubelet must not be sent to someone else's server")
	require.NoError(t, taken.Close())

	put(k8s.APIServerID, "first")
	put("default-web", "a machine pod")
	for _, name := range render.Components[:2] {
		resources.PodDecided(name).Put(env, resources.Milestone{})
	}
	env.Eventually(func(t *assert.CollectT) { assert.Contains(t, env.Wait("static-pod-server").Reason, k8s.SchedulerID) })
	expect(http.StatusInternalServerError)
	assert.Equal(t, url, resources.StaticPodServerStatus.Get(env).URL)

	resources.PodDecided(k8s.SchedulerID).Put(env, resources.Milestone{})
	expect(http.StatusOK, "first")
	status, names := get(t, "wrong")
	assert.Equal(t, http.StatusUnauthorized, status)
	assert.Empty(t, names)

	pods.run("http", "1")
	put(k8s.APIServerID, "second")
	expect(http.StatusOK)
	pods.clear()
	expect(http.StatusOK, "second")
	assert.Nil(t, resources.PodHandoverRestart.Get(env))

	resources.PodDecided(k8s.SchedulerID).Remove(env)
	env.Eventually(func(t *assert.CollectT) { assert.NotEmpty(t, env.Wait("static-pod-server")) })
	resources.StaticPods.ID(k8s.APIServerID).Remove(env)
	expect(http.StatusOK, "second")
	resources.PodDecided(k8s.SchedulerID).Put(env, resources.Milestone{})
	expect(http.StatusOK)

	stop()
	for message, version := range map[string]string{"new static pod": "1", "updated static pod": "2", "removed static pod": "2"} {
		entries := env.Logs.FilterMessage(message).All()
		require.Len(t, entries, 1, message)
		assert.Equal(t, version, entries[0].ContextMap()["version"])
	}
	_, err = net.Dial("tcp", endpoint.Address.String())
	assert.Error(t, err, "the port is closed when the controller has stopped")
}
