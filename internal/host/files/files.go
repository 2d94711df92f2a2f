// Package files writes and removes files safely.
//
// Writes are atomic and synced: a reader, or a host after a power cut, sees the old
// content or the new and never a mixture. Empty and RemoveTree never cross a mount
// point or follow a symlink inside the tree.
package files

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Access says who may use a file. Owner is both its user and its group ID; zero means
// those of this process.
type Access struct {
	Mode  fs.FileMode
	Owner int
}

// Private is for files that only the agent reads.
var Private = Access{Mode: 0o600}

// Write atomically replaces the file at path, unless it already has this content and mode.
func Write(path string, data []byte, access Access) error {
	if info, err := os.Lstat(path); err == nil && info.Mode() == access.Mode && info.Size() == int64(len(data)) {
		if current, err := os.ReadFile(path); err == nil && bytes.Equal(current, data) {
			return nil
		}
	}
	return WriteFrom(path, bytes.NewReader(data), access)
}

// WriteFrom replaces path with what content yields.
func WriteFrom(path string, content io.Reader, access Access) error {
	if err := replace(path, content, access); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

func replace(path string, content io.Reader, access Access) error {
	// The leading dot hides the temporary file from programs that watch the folder. Its
	// name is fixed, so that crashes leave at most one.
	name := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".new")
	_ = os.Remove(name)
	temporary, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(name)

	_, err = io.Copy(temporary, content)
	if err := errors.Join(err, setAccess(name, access), temporary.Sync(), temporary.Close()); err != nil {
		return err
	}
	// Remove an empty folder at path: a container runtime makes one where a pod mounts a
	// missing file.
	if info, err := os.Lstat(path); err == nil && info.IsDir() {
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	if err := os.Rename(name, path); err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}

// MakeDir makes a folder with exactly the given access. Missing parents get mode 0755.
func MakeDir(path string, access Access) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	switch err := os.Mkdir(path, access.Mode); {
	case err == nil:
		return errors.Join(setAccess(path, access), syncDir(filepath.Dir(path)))
	case errors.Is(err, fs.ErrExist):
		return setAccess(path, access)
	default:
		return err
	}
}

// Remove deletes a file durably. A missing one is no error.
func Remove(path string) error {
	if err := os.Remove(path); err != nil {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}
	return syncDir(filepath.Dir(path))
}

// Prune deletes every entry of a folder for whose name keep returns false.
func Prune(dir string, keep func(name string) bool) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if !keep(entry.Name()) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}

// Exists reports whether there is anything at path.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func setAccess(path string, access Access) error {
	if access.Owner != 0 {
		if err := os.Chown(path, access.Owner, access.Owner); err != nil {
			return err
		}
	}
	return os.Chmod(path, access.Mode)
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
