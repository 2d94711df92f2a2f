//go:build e2e

package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/host/store"
)

// NextVersion is that of bin/thole-next, which "make test-long" builds from the same code.
const NextVersion = "v99.0.0"

// NextRelease returns a bundle with the image of NextVersion.
func NextRelease(t *testing.T) string { return releaseOf(t, Root("bin/thole-next"), NextVersion) }

// BrokenRelease returns a bundle with a release that says its version, and otherwise runs a shell script.
func BrokenRelease(t *testing.T, version, script string) string {
	dir := t.TempDir()
	text := fmt.Sprintf("#!/bin/sh\n[ \"$1\" = version ] && exec echo '{\"version\": %q, \"stateFormat\": %d}'\n%s\n", version, store.Format, script)
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "libexec/thole"), 0o755))
	for _, name := range []string{"thole", "libexec/thole/containerd"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o755))
	}
	return releaseOf(t, filepath.Join(dir, "thole"), version)
}

func releaseOf(t *testing.T, program, version string) string {
	bundle := filepath.Join(t.TempDir(), "release.tar")
	Program("thole", "bundle", "release", program, "--version", version, "--output", bundle).Run(t)
	return bundle
}

// Load gives every node the images of some bundles.
func (c *Cluster) Load(t *testing.T, bundles ...string) {
	for _, bundle := range bundles {
		Program("thole", "cluster", "load", c.Name(), bundle).Run(t)
	}
}

// ImportImages sends a bundle to a node through its API, for which talosctl has no command.
func (c *Cluster) ImportImages(t *testing.T, ip, bundle string) {
	talos, err := client.New(t.Context(), client.WithConfigFromFile(c.Talosconfig()), client.WithEndpoints(ip))
	require.NoError(t, err)
	defer talos.Close()
	archive, err := os.ReadFile(bundle)
	require.NoError(t, err)
	stream, err := talos.ImageClient.Import(t.Context())
	require.NoError(t, err)
	require.NoError(t, stream.Send(&machine.ImageServiceImportRequest{Request: &machine.ImageServiceImportRequest_Containerd{
		Containerd: &common.ContainerdInstance{Namespace: common.ContainerdNamespace_NS_CRI},
	}}))
	for chunk := range slices.Chunk(archive, 1<<20) {
		require.NoError(t, stream.Send(&machine.ImageServiceImportRequest{Request: &machine.ImageServiceImportRequest_ImageChunk{ImageChunk: &common.Data{Bytes: chunk}}}))
	}
	_, err = stream.CloseAndRecv()
	require.NoError(t, err)
}
