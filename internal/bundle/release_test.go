package bundle

import (
	"os"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAReleaseIsIncludedAsItIs(t *testing.T) {
	dir := t.TempDir()
	program, image, bundle := filepath.Join(dir, "bin/thole"), filepath.Join(dir, "image.tar"), filepath.Join(dir, "bundle.tar")
	write := func(path string) {
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte(filepath.Base(path)), 0o755))
	}
	write(program)
	_, err := BuildRelease(t.Context(), image, program, "v1.0.0", "linux/arm64")
	require.ErrorContains(t, err, "find containerd")
	write(filepath.Join(dir, "libexec/thole/containerd"))
	name, err := BuildRelease(t.Context(), image, program, "v1.0.0+a", "linux/arm64")
	require.NoError(t, err)
	assert.Equal(t, "ghcr.io/tholepin/thole:1.0.0_a", name)

	include := func(arch string, files ...string) error {
		return writeArchive(t.Context(), bundle, func(a *archive) (err error) {
			for _, file := range files {
				err = a.include(file, v1.Platform{OS: "linux", Architecture: arch})
			}
			return err
		})
	}
	assert.ErrorContains(t, include("amd64", image), "is for linux/arm64")
	assert.ErrorContains(t, include("arm64", program), "not a bundle")
	require.NoError(t, include("arm64", image, image))
	want, err := os.ReadFile(image)
	require.NoError(t, err)
	got, err := os.ReadFile(bundle)
	require.NoError(t, err)
	assert.Equal(t, want, got)
}
