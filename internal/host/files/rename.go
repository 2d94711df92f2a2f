package files

import (
	"errors"
	"os"
	"path/filepath"
)

// Rename moves a file or folder within its file system, durably.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return syncDir(filepath.Dir(to))
}

// Link makes a hard link durably: after a power cut the new name has all of the
// content, or does not exist.
func Link(from, to string) error {
	file, err := os.Open(from)
	if err != nil {
		return err
	}
	if err := errors.Join(file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Link(from, to); err != nil {
		return err
	}
	return syncDir(filepath.Dir(to))
}
