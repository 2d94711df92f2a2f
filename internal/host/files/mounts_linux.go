package files

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"
)

// mountsBelow returns the mount points inside a folder, deepest first, and the
// folder's real path.
func mountsBelow(dir string) (mounts []string, resolved string, err error) {
	if resolved, err = filepath.EvalSymlinks(dir); err != nil {
		return nil, "", err
	}
	infos, err := mountinfo.GetMounts(mountinfo.PrefixFilter(resolved))
	for _, info := range infos {
		if info.Mountpoint != resolved {
			mounts = append(mounts, info.Mountpoint)
		}
	}
	slices.Sort(mounts)
	slices.Reverse(mounts)
	return mounts, resolved, err
}

// UnmountBelow detaches everything that is mounted inside a folder.
func UnmountBelow(dir string) error {
	mounts, _, err := mountsBelow(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, mount := range mounts {
		// Stop propagation first. A mount inside a bind-mounted volume is a copy, and
		// unmounting it would otherwise unmount the original too.
		_ = syscall.Mount("", mount, "", syscall.MS_SLAVE, "")
	}
	for _, mount := range mounts {
		// A mount may be gone already, unmounted with another by propagation.
		if failure := syscall.Unmount(mount, syscall.MNT_DETACH); failure != nil && !errors.Is(failure, syscall.EINVAL) && !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, fmt.Errorf("unmount %s: %w", mount, failure))
		}
	}
	return err
}

// Empty deletes what is in a folder. It follows no symlink inside it and crosses no
// mount point, so the data of volumes is safe.
func Empty(dir string) error {
	mounts, resolved, err := mountsBelow(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return emptyExceptMounts(resolved, mounts)
}

// RemoveTree deletes a file or a folder. It does not follow symlinks, and it leaves
// every mount point and the folders that lead to it.
func RemoveTree(path string) error {
	if info, err := os.Lstat(path); err == nil && info.IsDir() {
		if mounted, err := mountinfo.Mounted(path); mounted || err != nil {
			return err
		}
		if err := Empty(path); err != nil {
			return err
		}
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTEMPTY) {
		return err
	}
	return nil
}

func emptyExceptMounts(dir string, mounts []string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		switch path := filepath.Join(dir, entry.Name()); {
		case slices.Contains(mounts, path):
		case slices.ContainsFunc(mounts, func(mount string) bool { return strings.HasPrefix(mount, path+"/") }):
			err = errors.Join(err, emptyExceptMounts(path, mounts))
		default:
			err = errors.Join(err, os.RemoveAll(path))
		}
	}
	return err
}
