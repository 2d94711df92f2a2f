package files

import (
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
