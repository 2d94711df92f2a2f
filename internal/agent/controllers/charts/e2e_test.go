//go:build e2e

package charts

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/helm"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testchart"
	"github.com/tholepin/thole/internal/testutil/testconfig"
	"github.com/tholepin/thole/test/e2e/bareapi"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == helm.Command {
		if err := helm.Serve(context.Background(), os.Stdin, os.Stdout); err != nil {
			panic(err)
		}
		return
	}
	bareapi.Main(m)
}

// template has a Deployment only on request. With no controller manager, it never becomes ready.
const template = `
{{- if .Values.refuse }}{{ fail .Values.refuse }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}}
data: {word: {{ .Values.word | default "none" | quote }}, version: {{ .Chart.Version | quote }}, install: {{ .Release.IsInstall | quote }}}
{{- with .Values.account }}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: {{ . }}}}
{{- end }}
{{- if .Values.widget }}
---
{apiVersion: example.org/v1, kind: Widget, metadata: {name: one}}
{{- end }}
{{- if .Values.stuck }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }}}
spec:
  selector: {matchLabels: {app: stuck}}
  template: {metadata: {labels: {app: stuck}}, spec: {containers: [{name: c, image: c}]}}
{{- end }}
`

// fixture has a release in the namespace of its name.
type fixture struct {
	*reconciletest.Env
	t                *testing.T
	api              *bareapi.Server
	repository, name string
	stop             func()
	syncs            atomic.Int32
}

func TestOnAnAPIServer(t *testing.T) {
	api := bareapi.Start(t)
	crd, err := yaml.Marshal(render.HelmChartCRD().Objects[0])
	require.NoError(t, err)
	api.Kubectl("apply", "-f", "-").With(string(crd)).Run(t)
	api.Kubectl("wait", "--for=condition=Established", "crd/helmcharts.thole.dev").Run(t)

	files, index := map[string][]byte{}, "entries:\n  app:\n"
	for _, version := range []string{"1.0.0", "2.0.0"} {
		archive := testchart.Archive(t, "app", version, template)
		files["/"+version+".tgz"] = archive
		index += fmt.Sprintf("  - {version: %[1]s, urls: [%[1]s.tgz], digest: '%x'}\n", version, sha256.Sum256(archive))
	}
	files["/index.yaml"] = []byte(index)
	repository := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = w.Write(files[r.URL.Path]) }))
	defer repository.Close()

	for name, test := range map[string]func(*fixture){
		"life": life, "failures": failures, "interrupted": interrupted, "flux": takeover("label", "helm.toolkit.fluxcd.io/name=x", "Flux"),
		"argo": takeover("annotate", "argocd.argoproj.io/tracking-id=x", "Argo CD"), "foreign": foreign, "leaders": leaders,
		"failed-install": failedInstall, "kind-is-gone": kindIsGone,
	} {
		t.Run(name, func(t *testing.T) {
			f := &fixture{t: t, api: api, repository: repository.URL, name: name}
			f.boot("a")
			test(f)
			f.remove()
		})
	}
}

func (f *fixture) boot(nodeName string) {
	f.Env = f.api.ControlPlane(f.t)
	node := testconfig.Node(f.t, machine.TypeControlPlane)
	node.Host.Hostname = nodeName
	f.SetNode(node)
	definition.Put(f, resources.ObjectStatus{State: resources.ObjectApplied})
	sync := func(ctx context.Context, request helm.Request) render.HelmChartStatus {
		defer f.syncs.Add(1)
		return helm.SyncApart(ctx, request)
	}
	f.stop = f.Start(Controller("", sync, Timing{Recheck: time.Hour, LeaseDuration: 10 * time.Second, LeaseRetry: 100 * time.Millisecond, Retry: reconcile.Backoff{First: time.Second}}))
}

// restart waits until the new agent has synced the release.
func (f *fixture) restart() {
	f.stop()
	before := f.syncs.Load()
	f.boot("a")
	f.Eventually(func(t *assert.CollectT) { assert.Greater(t, f.syncs.Load(), before) })
}

func (f *fixture) set(version, rest string) {
	spec := fmt.Sprintf("repository: %q, chart: app, version: %s, namespace: %s, %s", f.repository, version, f.name, rest)
	f.api.Kubectl("apply", "-f", "-").With(testchart.Object(f.name, spec)).Run(f.t)
}

func (f *fixture) remove() {
	f.api.Kubectl("delete", "helmchart", f.name, "--ignore-not-found", "--timeout=1m").Run(f.t)
}

func (f *fixture) expect(state render.ReleaseState, revision int, reason string) {
	f.t.Helper()
	f.Eventually(func(t *assert.CollectT) {
		status := resources.HelmCharts.ID(f.name).Get(f)
		require.NotNil(t, status)
		assert.Equal(t, state, status.State, "%s: %v", status.Reason, resources.HelmErrors.ID(f.name).Get(f))
		assert.Equal(t, revision, status.Revision)
		assert.Contains(t, status.Reason, reason)
	})
}

func (f *fixture) get(t require.TestingT, kind, path string) string {
	return f.api.Kubectl("-n", f.name, "get", kind, "-o", "jsonpath={.items[*]"+path+"}").Run(t)
}

func (f *fixture) word() string { return f.get(f.t, "configmaps", ".data.word") }

func life(f *fixture) {
	f.set("1.0.0", "values: {word: one}")
	f.expect(render.ReleaseDeployed, 1, "")
	assert.Equal(f.t, "one", f.word())
	assert.Equal(f.t, "sh.helm.release.v1.life.v1", f.get(f.t, "secrets", ".metadata.name"))

	f.set("2.0.0", "")
	f.expect(render.ReleaseDeployed, 2, "")
	assert.Equal(f.t, "none 2.0.0", f.word()+" "+f.get(f.t, "configmaps", ".data.version"), "values that are removed do not linger")

	f.api.Kubectl("-n", f.name, "patch", "configmap", f.name, "-p", `{"data": {"word": "edited"}}`).Run(f.t)
	f.restart()
	assert.Equal(f.t, "edited", f.word())
	f.set("2.0.0", "values: {word: three}")
	f.expect(render.ReleaseDeployed, 3, "")
	assert.Equal(f.t, "three", f.word())

	assert.Contains(f.t, f.api.Kubectl("patch", "helmchart", f.name, "--type=merge", "-p", `{"spec": {"namespace": "other"}}`).Fail(f.t), "cannot be moved")
	f.remove()
	assert.Empty(f.t, f.get(f.t, "configmaps,secrets", ".metadata.name"))
}

func failures(f *fixture) {
	f.set("3.0.0", "")
	f.expect(render.ReleaseFailed, 0, "lacks that version")
	f.set("1.0.0", "timeout: soon")
	f.expect(render.ReleaseFailed, 0, "spec.timeout")
	f.set("1.0.0", "values: {word: good}")
	f.expect(render.ReleaseDeployed, 1, "")

	f.set("1.0.0", "values: {refuse: hunter2}")
	f.expect(render.ReleaseFailed, 1, "changed nothing")
	assert.Contains(f.t, resources.HelmErrors.ID(f.name).Get(f).Error, "hunter2")
	assert.NotContains(f.t, fmt.Sprint(resources.HelmCharts.ID(f.name).Get(f), resources.Diagnostics.ID("helm-charts").Get(f), f.Wait("helm-charts"), f.Logs.All()), "hunter2")

	f.set("2.0.0", "timeout: 1s, values: {word: bad, stuck: true}")
	f.expect(render.ReleaseRolledBack, 3, "the upgrade failed")
	assert.Equal(f.t, "good", f.word())
	assert.Empty(f.t, f.get(f.t, "deployments", ".metadata.name"))
	f.restart()
	assert.Len(f.t, strings.Fields(f.get(f.t, "secrets", ".metadata.name")), 3, "it is not tried again")

	f.set("2.0.0", "wait: false, values: {stuck: true}")
	f.expect(render.ReleaseDeployed, 4, "")
	f.Eventually(func(t *assert.CollectT) { assert.Empty(t, resources.Diagnostics.List(f)) })
}

func interrupted(f *fixture) {
	statuses := func(want string) {
		f.Eventually(func(t *assert.CollectT) { assert.Equal(t, want, f.get(t, "secrets", ".metadata.labels.status")) })
	}
	f.set("1.0.0", "")
	f.expect(render.ReleaseDeployed, 1, "")
	f.set("1.0.0", "timeout: 1h, values: {stuck: true}")
	f.Eventually(func(t *assert.CollectT) { assert.NotEmpty(t, f.get(t, "deployments", ".metadata.name")) })
	f.stop()
	f.boot("a")
	statuses("deployed failed pending-upgrade")

	uid := f.get(f.t, "deployments", ".metadata.uid")
	f.set("1.0.0", "wait: false, values: {stuck: true, word: mended}")
	f.expect(render.ReleaseDeployed, 4, "")
	assert.Equal(f.t, uid, f.get(f.t, "deployments", ".metadata.uid"), "what both specs have is never deleted")
}

func failedInstall(f *fixture) {
	f.set("1.0.0", "values: {account: Not_A_Name}")
	f.expect(render.ReleaseFailed, 0, "the install failed")
	f.set("1.0.0", "")
	f.Eventually(func(t *assert.CollectT) {
		assert.Equal(t, render.ReleaseDeployed, resources.HelmCharts.ID(f.name).Get(f).State)
	})
	assert.Equal(f.t, "true", f.get(f.t, "configmaps", ".data.install"))
}

func kindIsGone(f *fixture) {
	const crd = `---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.org},
 spec: {group: example.org, scope: Namespaced, names: {kind: Widget, plural: widgets}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`
	f.set("1.0.0", "values: {widget: true}")
	f.expect(render.ReleaseFailed, 0, "the install failed")
	f.api.Kubectl("apply", "-f", "-").With(crd).Run(f.t)
	f.expect(render.ReleaseDeployed, 1, "")
	f.api.Kubectl("delete", "-f", "-").With(crd).Run(f.t)
	f.remove()
	assert.Empty(f.t, f.get(f.t, "configmaps,secrets", ".metadata.name"))
}

func takeover(verb, mark, tool string) func(*fixture) {
	return func(f *fixture) {
		f.set("1.0.0", "values: {word: ours}")
		f.expect(render.ReleaseDeployed, 1, "")
		f.api.Kubectl("-n", f.name, verb, "configmap", f.name, mark).Run(f.t)
		f.set("2.0.0", "values: {word: changed}")
		f.expect(render.ReleaseTakenOver, 1, tool)
		f.remove()
		assert.Equal(f.t, "ours", f.word())
	}
}

func foreign(f *fixture) {
	f.set("1.0.0", "values: {word: theirs}")
	f.expect(render.ReleaseDeployed, 1, "")
	f.api.Kubectl("-n", f.name, "label", "secrets", "--all", "thole.dev/helm-chart-").Run(f.t)
	f.set("2.0.0", "")
	f.expect(render.ReleaseTakenOver, 1, "installed it before")
	f.remove()
	assert.Equal(f.t, "theirs", f.word())

	f.set("2.0.0", "")
	f.expect(render.ReleaseTakenOver, 1, "installed it before")
	f.api.Kubectl("-n", f.name, "delete", "secrets,configmaps", "--all").Run(f.t)
	f.restart()
	f.expect(render.ReleaseDeployed, 1, "")
}

func leaders(f *fixture) {
	f.set("1.0.0", "")
	f.expect(render.ReleaseDeployed, 1, "")
	second := &fixture{t: f.t, api: f.api, repository: f.repository, name: f.name}
	second.boot("b")
	f.set("2.0.0", "")
	second.expect(render.ReleaseDeployed, 2, "")
	assert.Zero(f.t, second.syncs.Load())

	f.stop()
	f.set("1.0.0", "")
	second.expect(render.ReleaseDeployed, 3, "")
}
