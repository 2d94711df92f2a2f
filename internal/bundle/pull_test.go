package bundle

import (
	"cmp"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/host/pullfault"
	"github.com/tholepin/thole/internal/release"
)

const (
	hostArch  = runtime.GOARCH
	otherArch = "s390x"
)

// testRegistry is a transport that sends every request, for whatever host, to one registry on loopback.
type testRegistry struct {
	server *httptest.Server
	base   v1.Image // gives all images a layer in common
}

func newRegistry(t *testing.T) testRegistry {
	t.Helper()
	// Hide the developer's own registry logins from the test.
	for _, variable := range []string{"HOME", "DOCKER_CONFIG", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"} {
		t.Setenv(variable, t.TempDir())
	}
	t.Setenv("REGISTRY_AUTH_FILE", "")
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(server.Close)
	base, err := random.Image(256, 1)
	require.NoError(t, err)
	return testRegistry{server, base}
}

func (r testRegistry) RoundTrip(req *http.Request) (*http.Response, error) {
	local := req.Clone(req.Context())
	local.URL.Scheme, local.URL.Host = "http", r.server.Listener.Addr().String()
	resp, err := r.server.Client().Transport.RoundTrip(local)
	if err == nil {
		resp.Request = req
	}
	return resp, err
}

func (r testRegistry) image(t *testing.T, label, arch string) v1.Image {
	t.Helper()
	config, err := r.base.ConfigFile()
	require.NoError(t, err)
	config = config.DeepCopy()
	config.OS, config.Architecture, config.Author = "linux", arch, label
	img, err := mutate.ConfigFile(r.base, config)
	require.NoError(t, err)
	return img
}

func (r testRegistry) put(t *testing.T, text string, what remote.Taggable) {
	t.Helper()
	ref, err := name.ParseReference(text)
	require.NoError(t, err)
	require.NoError(t, remote.Push(ref, what, remote.WithTransport(r)))
}

// push stores an index for two architectures, and returns the digest of each one's image.
func (r testRegistry) push(t *testing.T, ref string) map[string]v1.Hash {
	t.Helper()
	var index v1.ImageIndex = empty.Index
	digests := map[string]v1.Hash{}
	for _, arch := range []string{otherArch, hostArch} {
		img := r.image(t, ref, arch)
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add:        img,
			Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}},
		})
		digest, err := img.Digest()
		require.NoError(t, err)
		digests[arch] = digest
	}
	r.put(t, ref, index)
	return digests
}

func TestPull(t *testing.T) {
	r := newRegistry(t)
	names := []string{
		"registry.k8s.io/kube-apiserver:v1.33.4",
		"registry.k8s.io/kube-controller-manager:v1.33.4",
		"registry.k8s.io/kube-scheduler:v1.33.4",
		"registry.k8s.io/kube-proxy:v1.33.4",
		"ghcr.io/siderolabs/kubelet:v1.33.4",
		release.EtcdImage,
		release.CoreDNSImage,
		release.PauseImage,
		release.ToolboxImage,
		"docker.io/library/nginx:latest",
	}
	sources := map[string]string{release.ToolboxImage: toolboxSource}
	digests := map[string]map[string]v1.Hash{}
	for _, name := range names {
		digests[name] = r.push(t, cmp.Or(sources[name], name))
	}
	output := filepath.Join(t.TempDir(), "bundle.tar")
	pull := func(arch string, extra ...string) error {
		return Build(t.Context(), output, Options{KubernetesVersion: "v1.33.4", Platform: "linux/" + arch, Extra: extra, Transport: r})
	}

	for _, arch := range []string{hostArch, otherArch} {
		t.Run("keeps the digests for "+arch, func(t *testing.T) {
			require.NoError(t, pull(arch, "nginx", "docker.io/library/nginx:latest", release.PauseImage))

			bundled := openBundle(t, output)
			assert.ElementsMatch(t, names, slices.Collect(maps.Keys(bundled)))
			for name, img := range bundled {
				assert.Equal(t, digests[name][arch], img.entry.Digest, name)
				assert.Equal(t, arch, img.entry.Platform.Architecture, name)
				assert.NotContains(t, img.config.Config.Labels, localLabel)
			}
		})
	}
	t.Run("by digest", func(t *testing.T) {
		digest := digests["docker.io/library/nginx:latest"][hostArch].String()
		require.NoError(t, pull(hostArch, "nginx:latest@"+digest))
		assert.Contains(t, openBundle(t, output), "docker.io/library/nginx@"+digest)
	})
	t.Run("an image that is not there", func(t *testing.T) {
		var missing *pullfault.Error
		require.ErrorAs(t, pull(hostArch, "registry.example/absent:1"), &missing)
		assert.Equal(t, "registry.example/absent:1", missing.Image)
	})
	t.Run("a lone image for another architecture", func(t *testing.T) {
		r.put(t, "registry.example/lone:1", r.image(t, "lone", otherArch))
		require.ErrorContains(t, pull(hostArch, "registry.example/lone:1"), "it is for linux/"+otherArch)
	})
}
