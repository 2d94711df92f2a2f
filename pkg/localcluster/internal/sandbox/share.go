//go:build linux

package sandbox

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	continuity "github.com/containerd/continuity/fs"
	"github.com/containerd/continuity/sysx"
	"golang.org/x/sys/unix"
)

// immutable are the folders of a containerd root whose files never change, as long
// as it has run no container: the blobs, and the unpacked layers.
var immutable = []string{"io.containerd.content.v1.content/blobs/", "io.containerd.snapshotter.v1.overlayfs/snapshots/"}

// ShareImages clones the root of a stopped containerd that has only imported images.
// What is immutable is linked, and the rest is copied.
func ShareImages(source, target string) error {
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	return filepath.WalkDir(source, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		name := strings.TrimPrefix(path[len(source):], "/")
		clone := filepath.Join(target, name)
		switch {
		case entry.IsDir():
			return errors.Join(os.Mkdir(clone, 0o700), copyAttributes(path, clone))
		case strings.HasPrefix(name, immutable[0]), strings.HasPrefix(name, immutable[1]):
			return os.Link(path, clone)
		default:
			return errors.Join(continuity.CopyFile(clone, path), copyAttributes(path, clone))
		}
	})
}

// copyAttributes copies the owner, the mode and the extended attributes, with which an
// overlayfs layer marks a folder as opaque.
func copyAttributes(source, target string) error {
	var info unix.Stat_t
	if err := unix.Lstat(source, &info); err != nil {
		return &fs.PathError{Op: "stat", Path: source, Err: err}
	}
	err := errors.Join(os.Chown(target, int(info.Uid), int(info.Gid)), unix.Chmod(target, info.Mode&0o7777))
	names, _ := sysx.LListxattr(source) // Not every file system has them.
	for _, name := range names {
		value, readErr := sysx.LGetxattr(source, name)
		err = errors.Join(err, readErr, sysx.LSetxattr(target, name, value, 0))
	}
	return err
}
