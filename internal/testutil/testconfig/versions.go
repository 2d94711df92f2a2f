package testconfig

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/release"
)

var imageLine = regexp.MustCompile(`(?m)^ +image: .*\n`)

// WithoutImages removes every image from a config.
func WithoutImages(text []byte) []byte { return imageLine.ReplaceAll(text, nil) }

// Bundle returns the file of a bundle that names the images of some versions, and has no data.
func Bundle(t testing.TB, versions release.Defaults) string {
	t.Helper()
	var manifests []any
	for _, program := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "kubelet", release.Etcd, release.CoreDNS} {
		manifests = append(manifests, map[string]any{"annotations": map[string]string{"io.containerd.image.name": versions.Image(program)}})
	}
	index, err := json.Marshal(map[string]any{"manifests": manifests})
	require.NoError(t, err)

	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	require.NoError(t, archive.WriteHeader(&tar.Header{Name: "index.json", Size: int64(len(index))}))
	_, err = archive.Write(index)
	file := filepath.Join(t.TempDir(), "bundle.tar")
	require.NoError(t, errors.Join(err, archive.Close(), os.WriteFile(file, data.Bytes(), 0o600)))
	return file
}
