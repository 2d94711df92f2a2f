//go:build e2e

package bareapi

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"testing"

	"github.com/containerd/containerd/v2/pkg/archive/compression"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/test/e2e/harness"
)

// extract takes a program out of one of the bundle's images, and returns its path.
func extract(t testing.TB, image, program, dir string) string {
	t.Helper()
	bundle, err := os.Open(harness.Root("bin/bundle.tar"))
	require.NoError(t, err)
	defer bundle.Close()
	open := func(name string) io.Reader {
		_, err := bundle.Seek(0, io.SeekStart)
		require.NoError(t, err)
		content := find(t, bundle, name)
		require.NotNil(t, content, "the bundle has no %s", name)
		return content
	}
	blob := func(d oci.Descriptor) io.Reader {
		return open(path.Join(oci.ImageBlobsDir, d.Digest.Algorithm().String(), d.Digest.Encoded()))
	}

	var index oci.Index
	require.NoError(t, json.NewDecoder(open(oci.ImageIndexFile)).Decode(&index))
	i := slices.IndexFunc(index.Manifests, func(d oci.Descriptor) bool { return d.Annotations[oci.AnnotationRefName] == image })
	require.GreaterOrEqual(t, i, 0, "the bundle has no image %s", image)
	var manifest oci.Manifest
	require.NoError(t, json.NewDecoder(blob(index.Manifests[i])).Decode(&manifest))

	target := filepath.Join(dir, program)
	for _, layer := range slices.Backward(manifest.Layers) {
		plain, err := compression.DecompressStream(blob(layer))
		require.NoError(t, err)
		content := find(t, plain, "usr/local/bin/"+program)
		if content != nil {
			require.NoError(t, files.WriteFrom(target, content, files.Access{Mode: 0o755}))
		}
		require.NoError(t, plain.Close())
		if content != nil {
			break
		}
	}
	require.FileExists(t, target)
	return target
}

// find returns a file of an archive, or nil.
func find(t testing.TB, archive io.Reader, name string) io.Reader {
	t.Helper()
	for entries := tar.NewReader(archive); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		require.NoError(t, err)
		if path.Join("/", header.Name) == "/"+name {
			return entries
		}
	}
}
