//go:build e2e

package runtime

import (
	"io"
	"log"
	"net/http/httptest"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/host/images"
	"github.com/tholepin/thole/test/e2e/barecontainerd"
	"github.com/tholepin/thole/test/e2e/harness"
	"github.com/tholepin/thole/test/e2e/ownnet"
)

func TestMain(m *testing.M) { ownnet.Main(m) }

func TestContainerdKeepsTheImageStoreContract(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	require.NoError(t, images.UseMountDir("/run/mounts"))
	store, err := images.Connect(barecontainerd.Start(t))
	require.NoError(t, err)
	defer store.Close()
	testImageStoreContract(t, store, realImages{t}, server.Listener.Addr().String())
}

type realImages struct{ t *testing.T }

func (r realImages) build(image string) v1.Image {
	return harness.ProgramImage(r.t, "/usr/local/bin/kubelet", []byte(image))
}

func (r realImages) archive(image string) io.Reader {
	return barecontainerd.Archive(r.t, image, r.build(image))
}

func (r realImages) publish(image string) {
	tag, err := name.NewTag(image)
	require.NoError(r.t, err)
	require.NoError(r.t, remote.Write(tag, r.build(image)))
}
