// Package files writes and removes files safely.
//
// Writes are atomic and synced: a reader, or a host after a power cut, sees the old
// content or the new and never a mixture. Empty and RemoveTree never cross a mount
// point or follow a symlink inside the tree.
package files

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
)

// Access says who may use a file.
type Access struct {
	Mode fs.FileMode
	// Owner is a user ID. Zero leaves the file with the user and group of this process.
	Owner int
	// Group is a group ID. Zero means the same number as Owner.
	Group int
}

func (a Access) group() int { return cmp.Or(a.Group, a.Owner) }

// Private is for files that only the user of this process reads.
var Private = Access{Mode: 0o600}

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

// Remove durably deletes a file, and what an interrupted write of it left. A missing file
// is no error.
func Remove(path string) error {
	removeTemporaries(path)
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
		if err := os.Chown(path, access.Owner, access.group()); err != nil {
			return err
		}
	}
	return os.Chmod(path, access.Mode)
}

// syncDir makes a folder's entries durable, where that is possible: Windows cannot sync a
// folder, and some shared file systems answer EINVAL.
func syncDir(path string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := dir.Sync(); !errors.Is(err, syscall.EINVAL) {
		return err
	}
	return nil
}
