//go:build e2e

package methods

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netns"
	"golang.org/x/sync/errgroup"
)

// listen opens a port on the node's loopback, where containerd needs no TLS.
func (n node) listen(ctx context.Context) (listener net.Listener, err error) {
	var thread errgroup.Group
	thread.Go(func() error {
		// It stays locked, and so ends with the goroutine.
		runtime.LockOSThread()
		namespace, err := netns.GetFromPid(n.Nodes()[0].PID)
		if err != nil {
			return err
		}
		defer namespace.Close()
		if err = netns.Set(namespace); err == nil {
			listener, err = new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		}
		return err
	})
	err = thread.Wait()
	return listener, err
}

func (n node) testPull(t *testing.T) {
	// One registry has a port here, to be pushed to, and a port in the node.
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	here := httptest.NewServer(handler)
	defer here.Close()
	listener, err := n.listen(t.Context())
	require.NoError(t, err)
	there := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}}
	there.Start()
	defer there.Close()

	image, err := random.Image(1024, 1)
	require.NoError(t, err)
	config, err := image.ConfigFile()
	require.NoError(t, err)
	config.OS, config.Architecture = "linux", runtime.GOARCH
	image, err = mutate.ConfigFile(image, config)
	require.NoError(t, err)
	digest, err := image.Digest()
	require.NoError(t, err)
	tag, err := name.NewTag(here.Listener.Addr().String() + "/sample:1")
	require.NoError(t, err)
	require.NoError(t, remote.Write(tag, image))

	repository := listener.Addr().String() + "/sample"
	n.talosctl("image", "pull", repository+":1").Run(t)
	assert.Regexp(t, repository+":1 +"+digest.String(), n.talosctl("image", "list").Run(t))
	assert.Contains(t, n.talosctl("image", "pull", repository+":2").Fail(t), "NotFound")

	// Newer clients call the image service, whose last message has the image's name.
	require.NoError(t, remote.Write(tag.Tag("latest"), image))
	pull, err := n.client(t).ImageClient.Pull(t.Context(), &machine.ImageServicePullRequest{
		Containerd: &common.ContainerdInstance{Namespace: common.ContainerdNamespace_NS_CRI}, ImageRef: repository,
	})
	require.NoError(t, err)
	var reply *machine.ImageServicePullResponse
	for reply.GetName() == "" {
		reply, err = pull.Recv()
		require.NoError(t, err)
	}
	assert.Regexp(t, reply.GetName()+" +"+digest.String(), n.talosctl("image", "list").Run(t))
	assert.Equal(t, repository+":latest", reply.GetName())

	// An image that is there needs no registry.
	there.Close()
	n.talosctl("image", "pull", "--namespace", "system", repository+":1").Run(t)
}
