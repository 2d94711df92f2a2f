//go:build linux

package sandbox

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// graft is a bind mount in two steps, so that its source can be covered in between.
type graft struct {
	fd       int
	target   string
	readOnly bool
}

// holder makes grafts, and keeps the first error.
type holder struct{ err error }

func (h *holder) hold(source, target string, readOnly bool) graft {
	fd, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil && h.err == nil {
		h.err = fmt.Errorf("bind %s: %w", source, err)
	}
	return graft{fd: fd, target: target, readOnly: readOnly}
}

func (g graft) attach() error {
	defer unix.Close(g.fd)

	if err := g.makeMountPoint(); err != nil {
		return err
	}
	if err := unix.MoveMount(g.fd, "", unix.AT_FDCWD, g.target, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS); err != nil {
		return fmt.Errorf("bind %s: %w", g.target, err)
	}
	if g.readOnly {
		return mount("", g.target, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, "")
	}
	return nil
}

func (g graft) makeMountPoint() error {
	if _, err := os.Stat(g.target); err == nil {
		return nil
	}
	var stat unix.Stat_t
	if err := unix.Fstat(g.fd, &stat); err != nil {
		return fmt.Errorf("inspect %s: %w", g.target, err)
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return os.MkdirAll(g.target, 0o755)
	}
	if err := os.MkdirAll(filepath.Dir(g.target), 0o755); err != nil {
		return err
	}
	return os.WriteFile(g.target, nil, 0o644)
}

func attachAll(grafts []graft) error {
	for _, g := range grafts {
		if err := g.attach(); err != nil {
			return err
		}
	}
	return nil
}
