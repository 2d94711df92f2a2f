//go:build e2e && vm

package vm_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/test/e2e/harness"
)

// workerBundle returns the bundle without the control plane's images, which take
// minutes to import under emulation.
func workerBundle(t *testing.T) string {
	dir := t.TempDir()
	tar := func(args ...string) { harness.Command{Args: append([]string{"tar", "-C", dir}, args...)}.Run(t) }
	read := func(name string, into any) {
		text, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(text, into))
	}
	blob := func(d v1.Descriptor) string { return "blobs/sha256/" + d.Digest.Hex }
	wanted := []string{
		release.KubernetesImage("kubelet", release.KubernetesVersion), release.KubernetesImage("kube-proxy", release.KubernetesVersion),
		release.PauseImage, release.ToolboxImage,
	}

	tar("-xf", harness.Root("bin/bundle.tar"))
	var index v1.IndexManifest
	read("index.json", &index)
	index.Manifests = slices.DeleteFunc(index.Manifests, func(d v1.Descriptor) bool { return !slices.Contains(wanted, d.Annotations["io.containerd.image.name"]) })
	require.Len(t, index.Manifests, len(wanted))
	names := []string{"index.json", "oci-layout"}
	for _, entry := range index.Manifests {
		var manifest v1.Manifest
		read(blob(entry), &manifest)
		for _, part := range append(manifest.Layers, manifest.Config, entry) {
			names = append(names, blob(part))
		}
	}
	text, err := json.Marshal(index)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "index.json"), text, 0o600))
	slices.Sort(names)
	bundle := filepath.Join(dir, "bundle.tar")
	tar(append([]string{"-cf", bundle}, slices.Compact(names)...)...)
	return bundle
}
