//go:build e2e

package registry

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os/exec"
	"path"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/test/e2e/harness"
)

// push stores an image where a mirror of its registry has it.
func (s server) push(t *testing.T, image string, what remote.Taggable) {
	t.Helper()
	_, repository, _ := strings.Cut(image, "/")
	ref, err := name.ParseReference(mirrorHost + "/" + repository)
	require.NoError(t, err)
	require.NoError(t, remote.Push(ref, what, remote.WithTransport(s.transport()), remote.WithAuth(&authn.Basic{Username: user, Password: password})))
}

// pushCluster stores the bundle's images of a cluster, and returns their names.
func (s server) pushCluster(t *testing.T) (names []string) {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, exec.Command("tar", "-xf", harness.Root("bin/bundle.tar"), "-C", dir).Run())
	bundle, err := layout.ImageIndexFromPath(dir)
	require.NoError(t, err)
	index, err := bundle.IndexManifest()
	require.NoError(t, err)

	for _, entry := range index.Manifests {
		ref := entry.Annotations[oci.AnnotationRefName]
		if ref == release.ToolboxImage {
			continue
		}
		image, err := bundle.Image(entry.Digest)
		require.NoError(t, err)
		if ref == release.EtcdImage {
			image = behindLinks(t, image, "usr/local/bin/etcd")
		}
		s.push(t, ref, amongPlatforms(t, image))
		names = append(names, ref)
	}
	return names
}

// amongPlatforms returns an index that has the image after one that cannot run here.
func amongPlatforms(t *testing.T, image v1.Image) v1.ImageIndex {
	t.Helper()
	foreign, err := random.Image(256, 1)
	require.NoError(t, err)
	on := func(architecture string, image v1.Image) mutate.IndexAddendum {
		return mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: architecture}}}
	}
	return mutate.AppendManifests(empty.Index, on("s390x", foreign), on(runtime.GOARCH, image))
}

// behindLinks moves a program of an image, and leaves a relative link to an
// absolute one, which on the host would lead nowhere.
func behindLinks(t *testing.T, image v1.Image, program string) v1.Image {
	t.Helper()
	flat := mutate.Extract(image)
	defer flat.Close()
	files := tar.NewReader(flat)
	header, err := files.Next()
	for ; err == nil && path.Join("/", header.Name) != "/"+program; header, err = files.Next() {
	}
	require.NoError(t, err, "the image has no %s", program)
	if header.Typeflag == tar.TypeSymlink {
		return image
	}

	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	require.NoError(t, archive.WriteHeader(&tar.Header{Name: "opt/moved", Mode: 0o755, Size: header.Size}))
	_, err = io.Copy(archive, files)
	require.NoError(t, errors.Join(err,
		archive.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: program, Linkname: "current"}),
		archive.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: path.Dir(program) + "/current", Linkname: "/opt/moved"}),
		archive.Close()))
	image, err = mutate.AppendLayers(image, static.NewLayer(layer.Bytes(), types.OCIUncompressedLayer))
	require.NoError(t, err)
	return image
}
