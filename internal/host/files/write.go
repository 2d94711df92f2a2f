package files

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// Write atomically replaces the file at path, unless it already has this content and mode.
func Write(path string, data []byte, access Access) error {
	if info, err := os.Lstat(path); err == nil && info.Mode() == access.Mode && info.Size() == int64(len(data)) {
		if current, err := os.ReadFile(path); err == nil && bytes.Equal(current, data) {
			return nil
		}
	}
	return WriteFrom(path, bytes.NewReader(data), access)
}

// WriteFrom atomically replaces path with what content yields.
func WriteFrom(path string, content io.Reader, access Access) error {
	return WriteWith(path, access, func(file io.Writer) error {
		_, err := io.Copy(file, content)
		return writeError(path, err)
	})
}

// WriteWith atomically replaces path with what fill writes, and returns an error of fill's
// unchanged. A symlink at path is replaced and not followed. Of two writes of one path that
// overlap, the earlier may fail.
func WriteWith(path string, access Access, fill func(io.Writer) error) error {
	removeTemporaries(path)
	temporary, err := os.CreateTemp(filepath.Dir(path), temporaryPrefix(path)+"*")
	if err != nil {
		return writeError(path, err)
	}
	defer os.Remove(temporary.Name())
	defer temporary.Close()

	if err := fill(temporary); err != nil {
		return err
	}
	return writeError(path, commit(temporary, path, access))
}

// commit gives a temporary file its access, syncs it, and renames it to path.
func commit(temporary *os.File, path string, access Access) error {
	// Access is set on the open file. By name, the owner of the folder could redirect it
	// with a symlink.
	if access.Owner != 0 {
		if err := temporary.Chown(access.Owner, access.group()); err != nil {
			return err
		}
	}
	if err := errors.Join(temporary.Chmod(access.Mode), temporary.Sync(), temporary.Close()); err != nil {
		return err
	}
	// Remove an empty folder at path: a container runtime makes one where a pod mounts a
	// missing file.
	if info, err := os.Lstat(path); err == nil && info.IsDir() {
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	return Rename(temporary.Name(), path)
}

// temporaryPrefix is how the names of a path's temporary files begin; a random number
// follows. The leading dot hides them from programs that watch the folder.
func temporaryPrefix(path string) string { return "." + filepath.Base(path) + ".new" }

// removeTemporaries deletes what killed writes of path left, so that crashes do not fill
// the disk. It ignores errors, because such a file is in nobody's way.
func removeTemporaries(path string) {
	dir, prefix := filepath.Dir(path), temporaryPrefix(path)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.TrimRight(entry.Name(), "0123456789") == prefix {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}

func writeError(path string, err error) error {
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}
