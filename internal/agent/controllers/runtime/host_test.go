package runtime

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/images"
)

// imageSource makes images whose /usr/local/bin/kubelet contains the image's name.
type imageSource interface {
	// publish puts an image in a registry.
	publish(image string)
	archive(image string) io.Reader
}

// testImageStoreContract checks what the controllers rely on. The fake and containerd both run it.
func testImageStoreContract(t *testing.T, store imageStore, source imageSource, registry string) {
	ctx, image := t.Context(), registry+"/kubelet:v1"
	has := func(image string) bool {
		has, err := store.Has(ctx, image)
		require.NoError(t, err)
		return has
	}
	expectProgram := func(image string) {
		target := filepath.Join(t.TempDir(), "new-folder", "kubelet")
		require.NoError(t, store.ExtractService(ctx, image, target))
		expectExtracted(t, image, target)
	}
	report := func(progress images.Progress) { assert.Positive(t, progress.Total) }

	require.ErrorContains(t, store.Pull(ctx, image, report), "pull image "+image)
	assert.False(t, has(image))
	target := filepath.Join(t.TempDir(), "kubelet")
	require.Error(t, store.ExtractService(ctx, image, target))
	assert.NoFileExists(t, target, "the controller takes a file for a finished extraction")

	source.publish(image)
	require.NoError(t, store.Pull(ctx, image, report))
	assert.True(t, has(image))
	expectProgram(image)

	const bundled = "thole.invalid/kubelet:v2"
	_, err := store.ImportPinned(ctx, strings.NewReader("not an archive"))
	require.ErrorContains(t, err, "import image archive")
	_, err = store.ImportPinned(ctx, source.archive(bundled))
	require.NoError(t, err)
	assert.True(t, has(bundled))
	expectProgram(bundled)
}

func TestFakeImageStoreKeepsTheContract(t *testing.T) {
	fake := &fakeImages{}
	testImageStoreContract(t, fake, fake, "registry.invalid")
}

func expectExtracted(t *testing.T, image, path string) {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, image, string(content))
}

// fakeImages is both a store and the source of its images.
type fakeImages struct {
	// download, if set, runs during each pull, and can fail it.
	download func(context.Context, func(images.Progress)) error

	mu                sync.Mutex
	published, stored []string
	pulls, imports    int
}

const archivePrefix = "archive of "

func (*fakeImages) archive(image string) io.Reader { return strings.NewReader(archivePrefix + image) }

func (f *fakeImages) publish(image string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.published = append(f.published, image)
}

func (f *fakeImages) Has(_ context.Context, image string) (bool, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Contains(f.stored, image), nil
}

func (f *fakeImages) Pull(ctx context.Context, image string, report func(images.Progress)) error {
	if f.download != nil {
		if err := f.download(ctx, report); err != nil {
			return err
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pulls++
	if !slices.Contains(f.published, image) {
		return fmt.Errorf("pull image %s: not found", image)
	}
	f.stored = append(f.stored, image)
	return nil
}

func (f *fakeImages) ImportPinned(_ context.Context, archive io.Reader) ([]string, error) {
	content, err := io.ReadAll(archive)
	image, valid := strings.CutPrefix(string(content), archivePrefix)
	if err != nil || !valid {
		return nil, errors.New("import image archive: it is invalid")
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.imports++
	f.stored = append(f.stored, image)
	return []string{image}, nil
}

func (f *fakeImages) ExtractService(ctx context.Context, image, target string) error {
	if has, _ := f.Has(ctx, image); !has {
		return fmt.Errorf("image %s: not found", image)
	}
	return errors.Join(os.MkdirAll(filepath.Dir(target), 0o755), files.Write(target, []byte(image), files.Access{Mode: 0o755}))
}

func (*fakeImages) Close() error { return nil }

func (f *fakeImages) counts() (pulls, imports int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.pulls, f.imports
}
