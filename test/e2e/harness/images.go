//go:build e2e

package harness

import (
	"archive/tar"
	"bytes"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// GreetingImage returns an image that prints a word, and is in no bundle.
func GreetingImage(t *testing.T, word string) v1.Image {
	t.Helper()
	return BusyboxImage(t, "echo", word)
}

// BusyboxImage returns an image that runs the host's busybox with args.
func BusyboxImage(t *testing.T, args ...string) v1.Image {
	t.Helper()
	path, err := exec.LookPath("busybox")
	require.NoError(t, err)
	busybox, err := os.ReadFile(path)
	require.NoError(t, err)
	return ProgramImage(t, "/busybox", busybox, args...)
}

// ProgramImage returns an image with one executable file, which it runs with args.
func ProgramImage(t *testing.T, path string, program []byte, args ...string) v1.Image {
	t.Helper()
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	require.NoError(t, archive.WriteHeader(&tar.Header{Name: strings.TrimPrefix(path, "/"), Mode: 0o755, Size: int64(len(program))}))
	_, err := archive.Write(program)
	require.NoError(t, errors.Join(err, archive.Close()))

	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{Cmd: append([]string{path}, args...)},
	})
	require.NoError(t, err)
	image, err = mutate.AppendLayers(image, static.NewLayer(layer.Bytes(), types.DockerUncompressedLayer))
	require.NoError(t, err)
	return image
}

// ExpectGreeting runs a GreetingImage.
func (c *Cluster) ExpectGreeting(t *testing.T, image, word string) {
	t.Helper()
	c.Kubectl("run", word, "--image="+image, "--restart=Never").Run(t)
	Eventually(t, func(t *assert.CollectT) { assert.Equal(t, word, c.Kubectl("logs", word).Run(t)) })
}
