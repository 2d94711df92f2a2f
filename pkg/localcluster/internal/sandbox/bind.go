//go:build linux

package sandbox

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// bindMount is a bind mount that is opened first and attached later, so that another
// mount can cover its source in between.
type bindMount struct {
	fd     int
	target string
}

// bindOpener opens bind mounts, and keeps the first error.
type bindOpener struct{ err error }

func (opener *bindOpener) open(source, target string, readOnly bool) bindMount {
	return opener.openWith(0, source, target, readOnly)
}

// openTree is open for a folder with all that is mounted in it.
func (opener *bindOpener) openTree(source, target string, readOnly bool) bindMount {
	return opener.openWith(unix.AT_RECURSIVE, source, target, readOnly)
}

func (opener *bindOpener) openWith(flags uint, source, target string, readOnly bool) bindMount {
	fd, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|flags)
	if err == nil && readOnly {
		err = unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	}
	if err != nil && opener.err == nil {
		opener.err = fmt.Errorf("bind %s: %w", source, err)
	}
	return bindMount{fd: fd, target: target}
}

func (b bindMount) attach() error {
	defer unix.Close(b.fd)

	if err := b.makeMountPoint(); err != nil {
		return err
	}
	if err := unix.MoveMount(b.fd, "", unix.AT_FDCWD, b.target, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS); err != nil {
		return fmt.Errorf("bind %s: %w", b.target, err)
	}
	return nil
}

func (b bindMount) makeMountPoint() error {
	if _, err := os.Stat(b.target); err == nil {
		return nil
	}
	var stat unix.Stat_t
	if err := unix.Fstat(b.fd, &stat); err != nil {
		return fmt.Errorf("inspect %s: %w", b.target, err)
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return os.MkdirAll(b.target, 0o755)
	}
	if err := os.MkdirAll(filepath.Dir(b.target), 0o755); err != nil {
		return err
	}
	return os.WriteFile(b.target, nil, 0o644)
}

func attachAll(binds []bindMount) error {
	for _, b := range binds {
		if err := b.attach(); err != nil {
			return err
		}
	}
	return nil
}
