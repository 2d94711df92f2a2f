package bundle

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/cluster/addon"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/internal/render"
)

func TestBadOptionsAreRefusedBeforeAnyWork(t *testing.T) {
	r, dir := newRegistry(t), t.TempDir()
	build := func(output string, opts Options) error {
		opts.Transport = r
		opts.Progress = func(name string) { t.Errorf("work on %s started", name) }
		return Build(t.Context(), output, opts)
	}
	for want, opts := range map[string]Options{
		`parse Kubernetes version "1.34"`: {KubernetesVersion: "1.34"},
		`parse Kubernetes version "v"`:    {KubernetesVersion: "v"},
		`parse image name "App"`:          {Extra: []string{"App"}},
		`parse platform "arm64"`:          {Platform: "arm64"},
		`parse platform "linux/"`:         {Platform: "linux/"},
		`parse platform "darwin/arm64"`:   {Platform: "darwin/arm64"},
		"the programs must run here":      {Platform: "linux/" + otherArch, Binaries: dir},
	} {
		require.ErrorContains(t, build(filepath.Join(dir, "bundle.tar"), opts), want)
	}
	require.ErrorContains(t, build(dir, Options{}), "not a regular file")
	require.ErrorIs(t, build(filepath.Join(dir, "absent", "bundle.tar"), Options{}), os.ErrNotExist)
}

func TestContentThatChangesIsRefused(t *testing.T) {
	var reads byte
	changing, err := measure("", func(w io.Writer) error {
		reads++
		return bytesContent([]byte{reads})(w)
	})
	require.NoError(t, err)
	output := filepath.Join(t.TempDir(), "bundle.tar")
	err = writeArchive(t.Context(), output, func(a *archive) error {
		return a.add("app", v1.Platform{}, image{manifest: changing})
	})
	require.ErrorContains(t, err, "changed while it was read")
	assert.NoFileExists(t, output)
}

func TestDefaultBundleHasTheDefaultVersions(t *testing.T) {
	components, err := plan(Options{})
	require.NoError(t, err)
	var contents Contents
	for _, c := range components {
		contents = append(contents, c.name)
	}
	assert.Equal(t, release.Defaults{}.Complete(), contents.Defaults())
}

func TestAnAddonBringsAllItsImages(t *testing.T) {
	storage, err := addon.Parse(addon.Storage)
	require.NoError(t, err)
	images := storage[0].Images
	for _, opts := range []Options{{Addons: storage}, {Needs: []Needs{{Images: []render.Image{{Name: images[0].Name()}}}}}} {
		components, err := plan(opts)
		require.NoError(t, err)
		assert.Equal(t, []component{addonComponent(images[0]), addonComponent(images[1])}, components[len(components)-2:])
	}
}
