package bundle

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

func needsOf(t *testing.T, typ machine.Type, patches ...string) (Needs, error) {
	t.Helper()
	node := testconfig.Node(t, typ, patches...)
	planned, findings := node.Plan()
	require.NoError(t, findings.Err())
	return NeedsOf(t.Context(), node.Model, planned)
}

func TestAConfigNeedsExactlyItsImages(t *testing.T) {
	manifests := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: cni}, spec: {template: {spec: {containers: [{image: "a.example/cni:1"}]}}}}`)
	}))
	defer manifests.Close()
	patch := `
machine:
  kubelet: {image: "ghcr.io/siderolabs/kubelet:v1.33.4"}
  pods:
    - {apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {initContainers: [{name: a, image: "init:1"}], containers: [{name: b, image: static}]}}
  files:
    - {op: create, path: /etc/cri/conf.d/20-a.part, content: "plugins.'io.containerd.cri.v1.images'.pinned_images.sandbox = 'a.example/pause:1'"}
cluster:
  proxy: {disabled: true}
  network: {cni: {name: custom, urls: ["` + manifests.URL + `"]}}
  inlineManifests:
    - name: a
      contents: |
        {apiVersion: batch/v1, kind: CronJob, metadata: {name: a}, spec: {jobTemplate: {spec: {template: {spec: {
          containers: [{image: "a.example/job:1", imagePullPolicy: Always}, {image: "docker.io/library/init:1"}],
          volumes: [{image: {reference: "a.example/volume:1"}}]}}}}}}
        ---
        {apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {image: "a.example/not-run:1"}}`

	needs, err := needsOf(t, machine.TypeControlPlane, patch)
	require.NoError(t, err)
	components, err := plan(Options{Needs: []Needs{needs}})
	require.NoError(t, err)
	assembledFrom := map[string]string{}
	for _, c := range components {
		assembledFrom[c.name] = strings.TrimSpace(c.program + " " + c.version)
	}
	want := map[string]string{
		"ghcr.io/siderolabs/kubelet:v1.33.4": "kubelet 1.33.4", release.EtcdImage: "etcd " + release.EtcdVersion, release.CoreDNSImage: "coredns " + release.CoreDNSVersion,
		"a.example/pause:1": "", "a.example/cni:1": "", "a.example/job:1": "", "a.example/volume:1": "", "docker.io/library/init:1": "", "docker.io/library/static:latest": "",
	}
	for _, program := range render.Components {
		want[release.KubernetesImage(program, release.KubernetesVersion)] = program + " " + release.KubernetesVersion
	}
	assert.Equal(t, want, assembledFrom)
	assert.Len(t, components, len(want))
	assert.Equal(t, []string{"static", "a.example/job:1"}, needs.AlwaysPulled())

	worker, err := needsOf(t, machine.TypeWorker)
	require.NoError(t, err)
	assert.Equal(t, []render.Image{{Name: release.KubernetesImage("kubelet", release.KubernetesVersion)}, {Name: release.PauseImage}}, worker.Images)

	manifests.Close()
	_, err = needsOf(t, machine.TypeControlPlane, patch)
	require.ErrorContains(t, err, "find the images of cluster.network.cni.urls")
}

// authRegistry is testRegistry behind basic authentication. A host that is not in
// passwords is down.
type authRegistry struct {
	testRegistry
	passwords map[string]string
}

func (g authRegistry) RoundTrip(request *http.Request) (*http.Response, error) {
	want, up := g.passwords[request.URL.Host]
	if !up {
		return nil, fmt.Errorf("%s is down", request.URL.Host)
	}
	if _, password, _ := request.BasicAuth(); password != want {
		return &http.Response{
			StatusCode: http.StatusUnauthorized, Status: "401 Unauthorized", Request: request, Body: http.NoBody,
			Header: http.Header{"Www-Authenticate": {`Basic realm="test"`}},
		}, nil
	}
	return g.testRegistry.RoundTrip(request)
}

func TestPullsFollowTheConfig(t *testing.T) {
	r := authRegistry{newRegistry(t), map[string]string{"mirror.example": "hunter2", dockerHubServer: "from-docker"}}
	mirrored, original := r.push(t, "mirror.example/hub/library/app:1")[hostArch], r.push(t, "docker.io/library/app:1")[hostArch]
	require.NoError(t, os.WriteFile(filepath.Join(os.Getenv("DOCKER_CONFIG"), "config.json"),
		[]byte(`{"auths": {"https://index.docker.io/v1/": {"username": "me", "password": "from-docker"}}}`), 0o600))

	output := filepath.Join(t.TempDir(), "bundle.tar")
	build := func(registries string) error {
		model := testconfig.Node(t, machine.TypeWorker, "machine: {registries: {"+registries+"}}").Model
		return Build(t.Context(), output, Options{Needs: []Needs{{Config: model, Images: []render.Image{{Name: "app:1"}}}}, Transport: r})
	}
	const mirrors = `mirrors: {"*": {endpoints: ["https://down.example", "https://mirror.example/v2/hub/"], overridePath: true, skipFallback: true}}`
	for registries, want := range map[string]fmt.Stringer{
		mirrors + ", config: {mirror.example: {auth: {username: ci, password: hunter2}}}": mirrored,
		mirrors + ", config: {mirror.example: {auth: {auth: Y2k6aHVudGVyMg==}}}":          mirrored,
		`mirrors: {docker.io: {endpoints: ["https://down.example"]}}`:                     original,
	} {
		require.NoError(t, build(registries), registries)
		bundled := openBundle(t, output)
		require.Equal(t, []string{"docker.io/library/app:1"}, slices.Collect(maps.Keys(bundled)))
		assert.Equal(t, want, bundled["docker.io/library/app:1"].entry.Digest, registries)
	}

	err := build(mirrors + ", config: {mirror.example: {auth: {username: ci, password: hunter3}}}")
	require.ErrorContains(t, err, "the registry refuses the login")
	assert.NotContains(t, err.Error(), "hunter3")

	_, findings := config.Load(testconfig.Text(t, machine.TypeWorker, "machine: {registries: {config: {a.example: {auth: {auth: aHVudGVyMg==}}}}}"))
	require.ErrorContains(t, findings.Err(), "must be USER:PASSWORD in base64")
}
