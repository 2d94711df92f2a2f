//go:build e2e

package manifests

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/test/e2e/bareapi"
	"github.com/tholepin/thole/test/e2e/harness"
)

func TestOnAnAPIServer(t *testing.T) {
	api := bareapi.Start(t)
	for _, test := range []struct {
		name string
		run  func(*testing.T, *bareapi.Server)
	}{
		{"edits update and removals prune", editsAndRemovals},
		{"a restart undoes no edit", restart},
		{"namespaces and CRDs come first, and stay", orderAndPreciousKinds},
		{"a bad object blocks no other, and its values stay secret", badObjects},
		{"a webhook that hangs holds back no other object", hangingWebhook},
		{"what a tool has taken over is left alone", takeovers},
		{"what was there before is not pruned", adoption},
		{"a trial or a missing download prunes nothing", holds},
		{"a Job is run once", jobs},
		{"control planes that disagree only create", disagreement},
		{"a dead control plane blocks nothing for ever, and loses nothing", deadControlPlane},
		{"upgrade-k8s is no takeover", upgrade},
		{"upgrade-k8s finds nothing to overwrite or prune", clientFindsNothingToHarm},
		{"upgrade-k8s keeps no field from Thole", clientKeepsNoField},
		{"an API group that is down keeps its objects in the inventory", groupDown},
		{"only the leader writes, and all show the result", onlyTheLeaderWrites},
		{"a manifest of one follower is applied, edited and pruned", followerOnly},
		{"a stop releases the Lease, and a killed leader resumes at once", stopAndResume},
		{"a dead leader is replaced", deadLeader},
		{"a dead control plane that asked for the Lease blocks nothing", deadRequester},
		{"a leader with an old config undoes and prunes nothing", staleLeader},
		{"what the last release wrote is taken over", fromLastRelease},
		{"an agent of the last release is waited for", besideLastRelease},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, api) })
	}
}

func editsAndRemovals(t *testing.T, api *bareapi.Server) {
	role := "---\n{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: stray%s}}\n"
	p := newPlane(t, api, "a").boot(inline(t, "app", configMap("edited", "a: x, b: x")+configMap("removed", "a: x")+configMap("moved", "a: x")+
		fmt.Sprintf(role, ", namespace: kube-system")))
	p.settle()
	p.edit("kubectl-edit", "edited", `{"data": {"a": "theirs", "extra": "theirs"}}`)
	moved, roleUID := p.live("moved").UID, api.Kubectl("get", "clusterrole", "stray", "-o", "jsonpath={.metadata.uid}")
	before := roleUID.Run(t)

	p.configure(`cluster: {proxy: {disabled: true}}`,
		inline(t, "app", configMap("edited", "a: z")+fmt.Sprintf(role, ""), "other", configMap("moved, namespace: default", "a: x")))
	p.expectData("edited", data("a=z", "extra=theirs"))
	p.expectData("removed", nil)
	p.expectForgotten("daemonset.apps/kube-system/kube-proxy")
	p.settle()
	_, err := api.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(t.Context(), "kube-proxy", metav1.GetOptions{})
	assert.True(t, apierrors.IsNotFound(err))
	assert.Equal(t, moved, p.live("moved").UID, "neither another manifest nor another spelling makes another object")
	assert.Equal(t, before, roleUID.Run(t))

	// What left the config while the agent was down is pruned too.
	p.boot()
	p.expectData("edited", nil)
}

func restart(t *testing.T, api *bareapi.Server) {
	config := inline(t, "app", configMap("tuned", "a: x")+configMap("lost", "a: x"))
	p := newPlane(t, api, "a").boot(config)
	p.settle()
	p.edit("kubectl-edit", "tuned", `{"data": {"a": "theirs"}}`)
	api.Kubectl("-n", "kube-system", "scale", "deployment", "coredns", "--replicas=5").Run(t)
	require.NoError(t, api.CoreV1().ConfigMaps("default").Delete(t.Context(), "lost", metav1.DeleteOptions{}))

	p.boot(config).settle()
	newPlane(t, api, "joining").boot(config).settle()
	assert.Equal(t, data("a=theirs"), p.live("tuned").Data)
	assert.Equal(t, data("a=x"), p.live("lost").Data)
	assert.Equal(t, "5", api.Kubectl("-n", "kube-system", "get", "deployment", "coredns", "-o", "jsonpath={.spec.replicas}").Run(t))
}

func orderAndPreciousKinds(t *testing.T, api *bareapi.Server) {
	const text = `
apiVersion: v1
kind: List
items:
- {apiVersion: example.org/v1, kind: Widget, metadata: {name: one, namespace: shop}}
- {apiVersion: v1, kind: ServiceAccount, metadata: {name: nowhere}}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: data, namespace: shop}
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: widgets.example.org}
  spec:
    group: example.org
    scope: Namespaced
    names: {kind: Widget, plural: widgets}
    versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
- {apiVersion: v1, kind: Namespace, metadata: {name: shop}}
- {apiVersion: v1, kind: Namespace, metadata: {name: scratch, annotations: {thole.dev/prune: "true"}}}
`
	p := newPlane(t, api, "a").boot(inline(t, "shop", text))
	p.settle()
	assert.Equal(t, "default", resources.ManifestObjects.ID("serviceaccount/nowhere").Get(p).Namespace)
	api.Kubectl("-n", "shop", "get", "widget", "one").Run(t)

	p.configure()
	for _, id := range []string{"namespace/shop", "persistentvolumeclaim/shop/data", "customresourcedefinition.apiextensions.k8s.io/widgets.example.org"} {
		p.expect(id, resources.ObjectKept, "thole.dev/prune=true")
	}
	assert.Empty(t, api.Kubectl("-n", "shop", "get", "widgets", "-o", "name").Run(t))
	assert.Equal(t, "Active Terminating", api.Kubectl("get", "namespace", "shop", "scratch", "-o", "jsonpath={..phase}").Run(t))
}

func badObjects(t *testing.T, api *bareapi.Server) {
	const secret = "8675309"
	bad := `
{apiVersion: v1, kind: Secret, metadata: {name: mistyped}, stringData: {pin: ` + secret + `}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: invalid, labels: {pin: "` + secret + `!"}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: homeless, namespace: absent}}
---
{apiVersion: absent.example.org/v1, kind: Gadget, metadata: {name: unknown}}
`
	p := newPlane(t, api, "a").boot(inline(t, "a-bad", bad+configMap("beside", "a: x"), "b-good", configMap("after", "a: x")))
	p.expect("secret/mistyped", resources.ObjectFailed, "wrong type")
	p.expect("configmap/invalid", resources.ObjectFailed, "refuses its metadata.labels")
	p.expect("configmap/absent/homeless", resources.ObjectFailed, "namespace absent does not exist")
	p.expect("gadget.absent.example.org/unknown", resources.ObjectFailed, "CRD")
	p.expectData("beside", data("a=x"))
	p.expectData("after", data("a=x"))
	p.Eventually(func(t *assert.CollectT) {
		diagnostic := resources.Diagnostics.ID("manifest-objects").Get(p)
		require.NotNil(t, diagnostic)
		assert.Contains(t, diagnostic.Message, "secret/mistyped of manifest 99-a-bad")
		assert.Len(t, diagnostic.Details, 4)
		assert.True(t, p.Wait("manifests-apply").Failing)
	})
	applied := resources.ManifestStatus.Get(p).ManifestsApplied
	assert.Contains(t, applied, "99-b-good")
	assert.NotContains(t, applied, "99-a-bad")
	for _, id := range []string{"secret/mistyped", "configmap/invalid"} {
		assert.Contains(t, resources.ManifestErrors.ID(id).Get(p).Error, secret)
	}
	assert.NotContains(t, publicText(t, p.Env), secret)

	api.Kubectl("create", "namespace", "absent").Run(t)
	p.expect("configmap/absent/homeless", resources.ObjectApplied, "")
	p.configure()
	p.Eventually(func(t *assert.CollectT) { assert.Empty(t, resources.Diagnostics.List(p)) })
	p.settle()
}

func hangingWebhook(t *testing.T, api *bareapi.Server) {
	deaf, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer deaf.Close()
	api.Kubectl("create", "-f", "-").With(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: deaf}
webhooks:
- {name: deaf.example.org, admissionReviewVersions: [v1], sideEffects: None, timeoutSeconds: 30, clientConfig: {url: "https://` + deaf.Addr().String() + `"},
   rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [limitranges]}]}`).Run(t)

	const stuck = "---\n{apiVersion: v1, kind: LimitRange, metadata: {name: stuck}}\n"
	harness.Eventually(t, func(c *assert.CollectT) {
		_ = api.Kubectl("create", "--dry-run=server", "--request-timeout=1s", "-f", "-").With(stuck).Fail(c)
	})
	p := newPlane(t, api, "a").boot(inline(t, "app", stuck+configMap("overtakes", "a: x")))
	p.expectData("overtakes", data("a=x"))
	p.configure(inline(t, "app", stuck+configMap("overtakes", "a: z")))
	p.expectData("overtakes", data("a=z"))
	p.expect("limitrange/stuck", resources.ObjectPending, "")
}

func takeovers(t *testing.T, api *bareapi.Server) {
	const forHelm = ", labels: {app.kubernetes.io/managed-by: Helm}, annotations: {meta.helm.sh/release-namespace: default, meta.helm.sh/release-name: %s}"
	config := func(value string) string {
		text := configMap("rendered"+fmt.Sprintf(forHelm, "never-installed"), value) + configMap("handed"+fmt.Sprintf(forHelm, "installed"), value)
		return inline(t, "app", text+configMap("helm", value)+configMap("flux", value)+configMap("argo", value))
	}
	p := newPlane(t, api, "a").boot(config("a: x"))
	p.settle()
	p.edit("helm", "helm", `{"metadata": {"annotations": {"meta.helm.sh/release-name": "app"}}}`)
	p.edit("kustomize-controller", "flux", `{"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}}`)
	p.edit("argocd-controller", "argo", `{"metadata": {"labels": {"app.kubernetes.io/instance": "app"}}}`)
	_, err := api.CoreV1().Secrets("default").Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Name: "sh.helm.release.v1.installed.v1", Labels: map[string]string{"owner": "helm", "name": "installed"},
	}}, metav1.CreateOptions{})
	require.NoError(t, err)
	tools := map[string]string{"helm": "Helm", "handed": "Helm", "flux": "Flux", "argo": "Argo CD"}

	p.configure(config("a: z"))
	p.expectData("rendered", data("a=z"))
	for name, tool := range tools {
		p.expect("configmap/"+name, resources.ObjectTakenOver, tool)
		assert.Equal(t, data("a=x"), p.live(name).Data)
	}
	p.Eventually(func(t *assert.CollectT) { assert.Len(t, resources.Manifests.ID("99-app").Get(p).Items, 1) })

	require.NoError(t, api.CoreV1().ConfigMaps("default").Delete(t.Context(), "flux", metav1.DeleteOptions{}))
	delete(tools, "flux")
	p.boot(config("a: z")).expect("configmap/flux", resources.ObjectTakenOver, "deleted")
	p.expectData("flux", nil)

	p.configure()
	p.expectForgotten("configmap/rendered")
	p.expectData("rendered", nil)
	for name := range tools {
		assert.Equal(t, data("a=x"), p.live(name).Data)
	}
}

func adoption(t *testing.T, api *bareapi.Server) {
	api.Kubectl("create", "configmap", "theirs", "--from-literal=own=x").Run(t)
	p := newPlane(t, api, "a").boot(inline(t, "app", configMap("theirs", "a: x")))
	p.expectData("theirs", data("own=x", "a=x"))
	p.configure(inline(t, "app", configMap("theirs", "a: z")))
	p.expectData("theirs", data("own=x", "a=z"))
	p.configure()
	p.expect("configmap/theirs", resources.ObjectKept, "before its manifest")

	p.edit("kubectl-annotate", "theirs", `{"metadata": {"annotations": {"thole.dev/prune": "true"}}}`)
	p.boot().expectData("theirs", nil)
}

func holds(t *testing.T, api *bareapi.Server) {
	var up atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !up.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = w.Write([]byte(configMap("relocated", "a: z")))
	}))
	defer server.Close()

	first := inline(t, "app", configMap("relocated", "a: x")+configMap("dropped", "a: x"))
	p := newPlane(t, api, "a").boot(first)
	p.settle()
	uid := p.live("relocated").UID

	resources.ConfigInTryMode.Put(p, resources.Milestone{})
	p.configure(inline(t, "trial", configMap("tried", "a: x")))
	p.expect("configmap/dropped", resources.ObjectKept, "in try mode")
	p.expectData("tried", data("a=x"))
	p.configure(first)
	resources.ConfigInTryMode.Remove(p)
	p.expectData("tried", nil)

	byURL := `cluster: {extraManifests: ["` + server.URL + `/app.yaml"]}`
	p.boot(byURL).expect("configmap/dropped", resources.ObjectKept, "app.yaml is not at hand")
	p.expectData("dropped", data("a=x"))
	up.Store(true)
	p.expectData("dropped", nil)
	p.expectData("relocated", data("a=z"))

	up.Store(false)
	p.boot(byURL).settle()
	assert.Equal(t, uid, p.live("relocated").UID)
}

func jobs(t *testing.T, api *bareapi.Server) {
	config := func(image string) string {
		return inline(t, "app", `{apiVersion: batch/v1, kind: Job, metadata: {name: once}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: `+image+`}]}}}}`)
	}
	p := newPlane(t, api, "a").boot(config("first"))
	p.settle()
	jobs := api.BatchV1().Jobs("default")
	_, err := jobs.Patch(t.Context(), "once", types.MergePatchType, []byte(`{"status": {"startTime": "2026-01-01T00:00:00Z", "completionTime": "2026-01-01T00:00:01Z",
		"succeeded": 1, "conditions": [{"type": "SuccessCriteriaMet", "status": "True"}, {"type": "Complete", "status": "True"}]}}`), metav1.PatchOptions{}, "status")
	require.NoError(t, err)
	p.configure(config("second"))
	p.expect("job.batch/once", resources.ObjectFinished, "")

	require.NoError(t, jobs.Delete(t.Context(), "once", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}))
	p.boot(config("second")).expect("job.batch/once", resources.ObjectFinished, "")
	newPlane(t, api, "joining").boot(config("second")).expect("job.batch/once", resources.ObjectFinished, "")
	_, err = jobs.Get(t.Context(), "once", metav1.GetOptions{})
	assert.True(t, apierrors.IsNotFound(err))
}

func disagreement(t *testing.T, api *bareapi.Server) {
	old := inline(t, "app", configMap("shared", "a: x, b: x")+configMap("leaving", "a: x"))
	next := inline(t, "app", configMap("shared", "a: z")+configMap("coming", "a: z"))
	a, b := newPlane(t, api, "a").boot(old), newPlane(t, api, "b").boot(old)
	a.settle()
	b.settle()
	version := a.live("shared").ResourceVersion

	a.configure(next)
	a.expect("configmap/shared", resources.ObjectDeferred, "control plane b")
	a.expect("configmap/leaving", resources.ObjectKept, "control plane b")
	a.expectData("coming", data("a=z"))
	b.boot(old).settle()
	assert.Equal(t, version, a.live("shared").ResourceVersion)
	assert.Equal(t, data("a=z"), a.live("coming").Data)

	// Still it is created, and by a request that leaves no field behind later.
	require.NoError(t, api.CoreV1().ConfigMaps("default").Delete(t.Context(), "shared", metav1.DeleteOptions{}))
	b.boot(old).expectData("shared", data("a=x", "b=x"))

	b.configure(next)
	a.expectData("shared", data("a=z"))
	a.expectData("leaving", nil)
	a.expectForgotten("configmap/leaving")
	a.settle()
}

func deadControlPlane(t *testing.T, api *bareapi.Server) {
	old := inline(t, "app", configMap("stale", "a: x")+configMap("obsolete", "a: x"), "lone", configMap("lone", "a: x"))
	a, b := newPlane(t, api, "a"), newPlane(t, api, "b")
	a.timing.PeerTimeout, b.timing.PeerTimeout = 3*time.Second, 3*time.Second
	b.boot(old).settle()
	a.boot(inline(t, "app", configMap("stale", "a: x")+configMap("obsolete", "a: x"))).settle()
	a.configure(inline(t, "app", configMap("stale", "a: z")))
	a.expect("configmap/stale", resources.ObjectDeferred, "control plane b")

	// One that lives is waited for through more heartbeats than fit in the silence.
	beats := map[string]bool{}
	a.Eventually(func(c *assert.CollectT) {
		stored, err := api.CoreV1().ConfigMaps("kube-system").Get(t.Context(), inventoryPrefix+"b", metav1.GetOptions{})
		require.NoError(c, err)
		beats[stored.ResourceVersion] = true
		assert.Greater(c, len(beats), 8)
	})
	assert.Equal(t, data("a=x"), a.live("stale").Data)

	b.stop()
	a.expectData("stale", data("a=z"))
	a.expectData("obsolete", nil)
	a.settle()
	assert.Equal(t, data("a=x"), a.live("lone").Data)

	b.boot(old).expect("configmap/stale", resources.ObjectDeferred, "control plane a")
	assert.Equal(t, data("a=z"), a.live("stale").Data)
}

func upgrade(t *testing.T, api *bareapi.Server) {
	config := func(values string) string { return inline(t, "app", configMap("upgraded", values)) }
	a, b := newPlane(t, api, "a").boot(config("a: x")), newPlane(t, api, "b").boot(config("a: x"))
	a.settle()
	b.settle()
	a.configure(config("a: z, added: z"))
	a.expect("configmap/upgraded", resources.ObjectDeferred, "")

	// The client replaces the whole object with what it reads from one node.
	var published corev1.ConfigMap
	a.Eventually(func(t *assert.CollectT) {
		published = corev1.ConfigMap{}
		require.NoError(t, render.Decode(resources.Manifests.ID("99-app").Get(a).Items[0].Object, &published))
		assert.Equal(t, data("a=z", "added=z"), published.Data)
		assert.Equal(t, "default", published.Namespace)
	})
	replaced, err := api.CoreV1().ConfigMaps(published.Namespace).Update(t.Context(), &published, metav1.UpdateOptions{FieldManager: "talosctl"})
	require.NoError(t, err)
	b.boot(config("a: x")).expect("configmap/upgraded", resources.ObjectDeferred, "")
	b.configure(config("a: z, added: z"))
	a.expect("configmap/upgraded", resources.ObjectApplied, "")
	b.expect("configmap/upgraded", resources.ObjectApplied, "")
	assert.Equal(t, replaced.ResourceVersion, a.live("upgraded").ResourceVersion)

	a.configure(config("a: z"))
	b.configure(config("a: z"))
	a.expectData("upgraded", data("a=z"))
}

func groupDown(t *testing.T, api *bareapi.Server) {
	const id = "sprocket.down.example.org/one"
	api.Kubectl("create", "-f", "-").With(`
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.down.example.org}
spec: {group: down.example.org, version: v1, groupPriorityMinimum: 1, versionPriority: 1, service: {namespace: default, name: absent}}`).Run(t)
	p := newPlane(t, api, "a").boot(inline(t, "app", `{apiVersion: down.example.org/v1, kind: Sprocket, metadata: {name: one}}`+"\n"+configMap("unaffected", "a: x")))
	p.expect(id, resources.ObjectFailed, "503")
	p.expectData("unaffected", data("a=x"))

	p.configure()
	p.expect(id, resources.ObjectFailed, "prune it: the API server answers 503")
	api.Kubectl("delete", "apiservice", "v1.down.example.org").Run(t)
	p.expectForgotten(id)
}
