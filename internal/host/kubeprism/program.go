//go:build linux

package kubeprism

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/tholepin/thole/internal/host/files"
)

// PlaceProgram makes the running program available at a path, in a folder of its own.
//
// It uses a bind mount. Unlike a copy, that shares the program's memory with the
// agent. Unlike a symlink, it gives the process another name, so "pidof thole" finds
// only the agent.
func PlaceProgram(path string) error {
	const self = "/proc/self/exe"
	if err := RemoveProgram(path); err != nil {
		return err
	}
	if err := files.MakeDir(filepath.Dir(path), files.Access{Mode: 0o700}); err != nil {
		return fmt.Errorf("make folder: %w", err)
	}
	if err := files.Write(path, nil, files.Private); err != nil {
		return err
	}
	if syscall.Mount(self, path, "", syscall.MS_BIND, "") == nil {
		// A shared mount would receive any mount made over the program's own path, and
		// unmounting it here would unmount it there too.
		if err := syscall.Mount("", path, "", syscall.MS_PRIVATE, ""); err != nil {
			return fmt.Errorf("make the mount at %s private: %w", path, err)
		}
		return nil
	}
	// Fall back to a symlink: a program that an upgrade has replaced on disk cannot be mounted.
	return errors.Join(os.Remove(path), os.Symlink(self, path))
}

// RemoveProgram undoes [PlaceProgram]. A process that runs the program is not disturbed.
func RemoveProgram(path string) error {
	dir := filepath.Dir(path)
	if err := files.UnmountBelow(dir); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}
