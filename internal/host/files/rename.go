package files

import (
	"os"
	"path/filepath"
)

// Rename gives a file or folder another name in the same folder, durably.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return syncDir(filepath.Dir(to))
}
