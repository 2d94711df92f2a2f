package files

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func stat(t *testing.T, path string) fs.FileInfo {
	info, err := os.Lstat(path)
	require.NoError(t, err)
	return info
}

// contents returns the text of each file in a folder.
func contents(t *testing.T, dir string) map[string]string {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	found := map[string]string{}
	for _, entry := range entries {
		text, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		require.NoError(t, err)
		found[entry.Name()] = string(text)
	}
	return found
}

func TestWriteTouchesOnlyWhatDiffers(t *testing.T) {
	dir := t.TempDir()
	path := dir + "/file"
	require.NoError(t, Write(path, []byte("old"), Private))
	first := stat(t, path)
	require.NoError(t, Write(path, []byte("old"), Private))
	assert.True(t, os.SameFile(first, stat(t, path)))

	require.NoError(t, Write(path, []byte("old"), Access{Mode: 0o466}))
	assert.Equal(t, fs.FileMode(0o466), stat(t, path).Mode())
	require.NoError(t, Write(path, []byte("new"), Access{Mode: 0o466}))
	assert.Equal(t, map[string]string{"file": "new"}, contents(t, dir))
}

func TestAFailedWriteLeavesTheOldContent(t *testing.T) {
	dir, failure := t.TempDir(), errors.New("cut off")
	require.NoError(t, Write(dir+"/file", []byte("old"), Private))
	assert.ErrorIs(t, WriteFrom(dir+"/file", io.MultiReader(strings.NewReader("half"), iotest.ErrReader(failure)), Private), failure)
	assert.Equal(t, map[string]string{"file": "old"}, contents(t, dir))
}

func TestWriteReplacesWhatIsInItsWay(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, errors.Join(
		os.WriteFile(dir+"/other", []byte("theirs"), 0o600), os.Symlink("other", dir+"/link"), os.Symlink("other", dir+"/.link.new"), os.Mkdir(dir+"/empty", 0o700),
	))
	require.NoError(t, errors.Join(Write(dir+"/link", []byte("ours"), Private), Write(dir+"/empty", []byte("ours"), Private)))
	assert.Equal(t, map[string]string{"other": "theirs", "link": "ours", "empty": "ours"}, contents(t, dir))
	assert.Error(t, Write(dir, nil, Private), "a folder with files in it")
}

func TestOverlappingWritesDoNotMix(t *testing.T) {
	dir := t.TempDir()
	later, halfway, resume := make(chan error), make(chan struct{}), make(chan struct{})
	err := WriteWith(dir+"/file", Private, func(file io.Writer) error {
		go func() {
			later <- WriteWith(dir+"/file", Private, func(file io.Writer) error {
				close(halfway)
				<-resume
				_, err := io.WriteString(file, "later")
				return err
			})
		}()
		<-halfway
		_, err := io.WriteString(file, "earlier")
		return err
	})
	assert.Error(t, err)
	assert.NoFileExists(t, dir+"/file", "the later write is not finished")

	close(resume)
	require.NoError(t, <-later)
	assert.Equal(t, map[string]string{"file": "later"}, contents(t, dir))
}

func TestWhatAKilledWriteLeftIsRemoved(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{".written.new123", ".removed.new456", ".written.newer"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
	require.NoError(t, errors.Join(Write(dir+"/written", nil, Private), Remove(dir+"/removed")))
	assert.Equal(t, map[string]string{"written": "", ".written.newer": ""}, contents(t, dir))
}

func TestMakeDir(t *testing.T) {
	path := t.TempDir() + "/parent/dir"
	for _, mode := range []fs.FileMode{0o777, 0o700} {
		require.NoError(t, MakeDir(path, Access{Mode: mode}))
		assert.Equal(t, fs.ModeDir|mode, stat(t, path).Mode())
	}
}

func TestRemoveAndPrune(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, errors.Join(os.MkdirAll(dir+"/stale/deep", 0o700), Write(dir+"/kept", nil, Private), Write(dir+"/removed", nil, Private)))
	require.NoError(t, errors.Join(Remove(dir+"/removed"), Remove(dir+"/removed")))
	require.NoError(t, Prune(dir, func(name string) bool { return name != "stale" }))
	assert.Equal(t, map[string]string{"kept": ""}, contents(t, dir))
	assert.NoError(t, Prune(dir+"/missing", nil))
}
