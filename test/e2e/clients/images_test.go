//go:build e2e && long

package clients

import (
	"bytes"
	"context"
	"slices"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/test/e2e/harness"
)

func (c cluster) images(t *testing.T) {
	const image = "docker.io/library/app:dev"
	greeting := harness.GreetingImage(t, "imported")
	id, err := greeting.ConfigName()
	require.NoError(t, err)
	var archive bytes.Buffer
	require.NoError(t, tarball.Write(name.MustParseReference("app:dev"), greeting, &archive))
	_, err = c.importImage(t.Context(), []byte("no archive"))
	assert.ErrorContains(t, err, "import image archive")

	for _, client := range []talosctl{talosctl13, talosctl14} {
		imported, err := c.importImage(t.Context(), archive.Bytes())
		require.NoError(t, err)
		assert.Equal(t, image, imported)
		if client == talosctl13 {
			c.ExpectGreeting(t, image, "imported")
		}
		list := c.run(client, c.worker, "image", "list")
		harness.Eventually(t, func(t *assert.CollectT) { assert.Contains(t, list.Run(t), id.String()) })

		c.run(client, c.worker, "image", "remove", "app:dev").Run(t)
		assert.NotRegexp(t, image+"|"+id.String(), list.Run(t))
		assert.Contains(t, c.run(client, c.worker, "image", "remove", "app:dev").Fail(t), "NotFound")

		apiServer, proxy := release.KubernetesImage("kube-apiserver", release.KubernetesVersion), release.KubernetesImage("kube-proxy", release.KubernetesVersion)
		assert.Contains(t, c.run(client, c.cp, "image", "remove", apiServer).Fail(t), "config uses it")
		assert.Contains(t, c.run(client, c.worker, "image", "remove", proxy).Fail(t), "pod kube-system/kube-proxy")
	}
	c.run(talosctl14, c.worker, "image", "remove", release.KubernetesImage("kube-scheduler", release.KubernetesVersion)).Run(t)
}

// importImage sends an archive to the worker. No command of talosctl does only that.
func (c cluster) importImage(ctx context.Context, archive []byte) (string, error) {
	talos, err := client.New(ctx, client.WithConfigFromFile(c.Talosconfig()))
	if err != nil {
		return "", err
	}
	defer talos.Close()
	stream, err := talos.ImageClient.Import(client.WithNode(ctx, c.worker))
	if err != nil {
		return "", err
	}
	// The cause of a failed send is in the reply.
	_ = stream.Send(&machine.ImageServiceImportRequest{Request: &machine.ImageServiceImportRequest_Containerd{
		Containerd: &common.ContainerdInstance{Driver: common.ContainerDriver_CRI, Namespace: common.ContainerdNamespace_NS_CRI},
	}})
	for chunk := range slices.Chunk(archive, 32<<10) {
		_ = stream.Send(&machine.ImageServiceImportRequest{Request: &machine.ImageServiceImportRequest_ImageChunk{ImageChunk: &common.Data{Bytes: chunk}}})
	}
	reply, err := stream.CloseAndRecv()
	return reply.GetName(), err
}
