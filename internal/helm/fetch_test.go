package helm

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	helmregistry "helm.sh/helm/v4/pkg/registry"

	"github.com/tholepin/thole/internal/bundle"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/testutil/testchart"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

const pods = `
{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{name: c, image: "app:{{ .Values.tag }}"}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: b, annotations: {helm.sh/hook: pre-install}}, spec: {containers: [{name: c, image: "hook:1"}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: c, annotations: {helm.sh/hook: test}}, spec: {containers: [{name: c, image: "test:1"}]}}
`

func TestFromARepository(t *testing.T) {
	archive := testchart.Archive(t, "app", "v1.0.0", pods)
	elsewhere := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Empty(t, r.Header.Get("Authorization"))
		_, _ = w.Write(archive)
	}))
	defer elsewhere.Close()
	index := fmt.Sprintf(`entries:
  app: [{version: v1.0.0, urls: [files/a.tgz]}, {version: 2.0.0, urls: [files/a.tgz], digest: ab}, {version: 3.0.0, urls: [%q]}, {version: 4.0.0, urls: [index.yaml]}]`, elsewhere.URL)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, found := map[string]string{"/charts/index.yaml": index, "/charts/files/a.tgz": string(archive), "/index.yaml": "<html>"}[r.URL.Path]
		if _, password, _ := r.BasicAuth(); !found || password != "hunter2" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		_, _ = io.WriteString(w, body)
	}))
	defer server.Close()
	root := strings.Replace(server.URL, "//", "//user:hunter2@", 1)

	for _, test := range [][4]string{
		{root + "/charts", "app", "1.0.0", ""},
		{root + "/charts/", "app", "v1.0.0", ""},
		{root + "/charts", "app", "2.0.0", "does not match the digest"},
		{root + "/charts", "app", "3.0.0", "its archive has the chart app v1.0.0"},
		{root + "/charts", "app", "4.0.0", "it is not a chart"},
		{root + "/charts", "app", "5.0.0", "lacks that version"},
		{root + "/charts", "other", "1.0.0", "no chart of that name"},
		{root + "/absent", "app", "1.0.0", "401"},
		{root, "app", "1.0.0", "not that of a Helm repository"},
		{"", "app", "1.0.0", "not in the bundle"},
	} {
		_, err := Source{}.load(t.Context(), render.HelmChartSpec{Repository: test[0], Chart: test[1], Version: test[2]})
		if test[3] == "" {
			require.NoError(t, err)
			continue
		}
		require.ErrorContains(t, err, test[3])
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestFromARegistrysMirrorIntoABundle(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	archive := testchart.Archive(t, "app", "1.0.0+b", pods)
	artifact, err := mutate.AppendLayers(mutate.MediaType(empty.Image, types.OCIManifestSchema1), static.NewLayer(archive, helmregistry.ChartLayerMediaType))
	require.NoError(t, err)
	tag, err := name.NewTag(server.Listener.Addr().String() + "/charts/app:1.0.0_b")
	require.NoError(t, err)
	require.NoError(t, remote.Write(tag, artifact))

	node := testconfig.Node(t, machine.TypeControlPlane,
		fmt.Sprintf(`machine: {registries: {mirrors: {"*": {endpoints: [%q], skipFallback: true}}}}`, server.URL),
		testchart.Patch("app", "chart: 'oci://registry.example/charts/app', version: 1.0.0+b, namespace: a, values: {tag: two}"))
	manifest, err := render.ExtraManifest(node.ControlPlane.Manifests[0].ExtraManifest, []byte(node.ControlPlane.Manifests[0].InlineManifest))
	require.NoError(t, err)
	needs := bundle.Needs{Config: node.Model}
	needs.Charts, err = manifest.HelmCharts()
	require.NoError(t, err)
	charts, err := AddCharts(t.Context(), &needs, nil)
	require.NoError(t, err)
	assert.Equal(t, []render.Image{{Name: "app:two"}, {Name: "hook:1"}}, needs.Images)

	first, second := filepath.Join(t.TempDir(), "first.tar"), filepath.Join(t.TempDir(), "second.tar")
	noImages := []bundle.Needs{{Config: node.Model}}
	require.NoError(t, bundle.Build(t.Context(), first, bundle.Options{Needs: noImages, Charts: charts}))
	require.NoError(t, bundle.Build(t.Context(), second, bundle.Options{Needs: noImages, Include: []string{first}}))
	other := []bundle.Chart{{Name: "app", Version: "1.0.0+b", Archive: testchart.Archive(t, "app", "1.0.0+b", "")}}
	require.ErrorContains(t, bundle.Build(t.Context(), second, bundle.Options{Needs: noImages, Charts: other, Include: []string{first}}), "another chart of that name")

	server.Close()
	contents, err := Source{Bundle: second, Access: bundle.AccessOf(node.Model, false)}.load(t.Context(), needs.Charts[0].Spec)
	require.NoError(t, err)
	assert.Equal(t, "app", contents.Name())
}

func TestAFileThatIsNoChart(t *testing.T) {
	dir := t.TempDir()
	text := filepath.Join(dir, "Chart.yaml")
	require.NoError(t, os.WriteFile(text, []byte("name: app"), 0o600))
	for file, want := range map[string]string{dir: "must be a file", text: "it is not a chart", text + "x": "no such file"} {
		_, err := ReadCharts([]string{file})
		assert.ErrorContains(t, err, want)
	}
}
