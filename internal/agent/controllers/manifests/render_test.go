package manifests

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/resources"
)

func startRender(t *testing.T, disk *store.Store, timing Timing, patches ...string) (*reconciletest.Env, func()) {
	env := reconciletest.New(t)
	env.SetNode(controlPlane(t, "a", patches...))
	return env, env.Start(Render(disk, timing), NewApplier(timing).Controller())
}

func newDisk(t *testing.T) *store.Store {
	disk, err := store.Open(t.TempDir())
	require.NoError(t, err)
	return disk
}

// wantedOnce waits for a set with the given NoPruneReason.
func wantedOnce(env *reconciletest.Env, noPruneReason string) (set *resources.ManifestSet) {
	env.Eventually(func(t *assert.CollectT) {
		set = resources.WantedManifests.Get(env)
		require.NotNil(t, set)
		assert.Equal(t, noPruneReason, set.NoPruneReason)
	})
	return set
}

func TestDownloadsAreOrderedAndCached(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		_, _ = fmt.Fprint(w, configMap(r.URL.Path[1:]+r.URL.RawQuery+r.Header.Get("Suffix"), ""))
	}))
	defer server.Close()
	patch := strings.ReplaceAll(`
cluster:
  network: {cni: {name: custom, urls: ["URL/cni"]}}
  externalCloudProvider: {enabled: true, manifests: ["URL/cloud"]}
  extraManifests: ["URL/extra?1", "URL/extra?2"]
  extraManifestHeaders: {Suffix: -with-header}`, "URL", server.URL)

	disk := newDisk(t)
	env, stop := startRender(t, disk, Timing{}, patch)
	set := wantedOnce(env, "")
	var own []string
	for _, wanted := range set.Objects {
		if !wanted.Builtin {
			own = append(own, strings.Replace(wanted.Manifest, server.URL, "", 1)+" "+refOf(wanted).Name)
		}
	}
	assert.Equal(t, []string{"05-/cni cni", "30-/cloud cloud", "99-/extra extra1-with-header", "99-/extra#2 extra2-with-header"}, own)
	assert.True(t, slices.IsSorted(set.Manifests))
	stop()

	env, _ = startRender(t, disk, Timing{}, patch)
	assert.Equal(t, set, wantedOnce(env, ""))
	assert.EqualValues(t, 4, requests.Load())

	// The config that a trial goes back to needs no network either.
	cached := func(t require.TestingT) []os.DirEntry {
		entries, err := os.ReadDir(disk.Path("manifests"))
		require.NoError(t, err)
		return entries
	}
	resources.ConfigInTryMode.Put(env, resources.Milestone{})
	env.SetNode(controlPlane(t, "a"))
	env.Eventually(func(t *assert.CollectT) { assert.Empty(t, resources.ExtraManifestsConfig.Get(env).ExtraManifests) })
	wantedOnce(env, "the config is in try mode")
	assert.Len(t, cached(t), 4)
	resources.ConfigInTryMode.Remove(env)
	env.Eventually(func(t *assert.CollectT) { assert.Empty(t, cached(t)) })
}

func TestAFailedDownloadIsShownAndRetried(t *testing.T) {
	var up atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !up.Load() {
			_, _ = fmt.Fprintf(w, "<html>Sign in to see %s</html>", r.URL)
			return
		}
		_, _ = fmt.Fprint(w, configMap("late", ""))
	}))
	defer server.Close()
	url := strings.Replace(server.URL, "://", "://user:hunter2@", 1) + "/app?key=hunter2"
	env, _ := startRender(t, newDisk(t), Timing{DiagnosticAfter: 50 * time.Millisecond}, `cluster: {extraManifests: ["`+url+`"]}`)

	set := wantedOnce(env, "manifest 99-"+server.URL+"/app is not at hand")
	assert.Contains(t, set.Manifests, "10-kube-proxy")
	env.Eventually(func(t *assert.CollectT) {
		diagnostic := resources.Diagnostics.ID("manifest-sources").Get(env)
		require.NotNil(t, diagnostic)
		assert.Contains(t, diagnostic.Message, "not a Kubernetes object")
	})

	up.Store(true)
	env.Eventually(func(t *assert.CollectT) {
		assert.NotNil(t, resources.ManifestObjects.ID("configmap/late").Get(env))
		assert.Empty(t, resources.Diagnostics.List(env))
	})
	assert.NotContains(t, publicText(t, env), "hunter2")
}

func TestTheFirstTextOfAnObjectCounts(t *testing.T) {
	env, _ := startRender(t, newDisk(t), Timing{}, inline(t, "b", configMap("twice, namespace: default", "from: b"), "a", configMap("twice", "from: a")))
	env.Eventually(func(t *assert.CollectT) {
		status, second := resources.ManifestObjects.ID("configmap/twice").Get(env), resources.Manifests.ID("99-b").Get(env)
		require.NotNil(t, status)
		require.NotNil(t, second)
		assert.Equal(t, "99-a", status.Manifest)
		assert.Equal(t, []string{"99-b"}, status.IgnoredIn)
		assert.Empty(t, second.Items)
	})
}

func TestClientsAreNotShownObjectsThatTheyCannotReplace(t *testing.T) {
	objects := configMap("settings", "")
	for _, header := range []string{"batch/v1, kind: Job", "v1, kind: Pod", "v1, kind: PersistentVolumeClaim", "v1, kind: PersistentVolume"} {
		objects += "---\n{apiVersion: " + header + ", metadata: {name: a}}\n"
	}
	env, _ := startRender(t, newDisk(t), Timing{}, inline(t, "app", objects))
	env.Eventually(func(t *assert.CollectT) {
		shown := resources.Manifests.ID("99-app").Get(env)
		require.NotNil(t, shown)
		assert.Len(t, shown.Items, 1)
	})
}
