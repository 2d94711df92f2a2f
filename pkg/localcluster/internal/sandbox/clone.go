//go:build linux

package sandbox

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/containerd/continuity/sysx"
	"golang.org/x/sys/unix"

	"github.com/tholepin/thole/internal/paths"
)

// linked are the folders whose files are shared by hard links. All but one are never written twice.
// containerd's snapshots include the layers of running containers, but no later boot reads those.
var linked = []string{
	paths.ContainerdRoot + "/io.containerd.content.v1.content/blobs", paths.ContainerdRoot + "/io.containerd.snapshotter.v1.overlayfs/snapshots",
	paths.Programs, paths.Snapshots,
}

// Clone copies a node's disk, on which nothing may run meanwhile.
type Clone struct {
	From, To string
	// Only, if set, is the one folder to copy, as the node names it.
	Only string
	// Skip, if set, says of a path, as the node names it, that it is left out.
	Skip func(path string) bool
	// Like, if set, is an earlier copy that never changes, as this one will not. Files that are the same there are shared.
	Like string
}

// Run makes the copy, with owners, modes, times, extended attributes, holes and hard links. It syncs nothing.
func (c Clone) Run(ctx context.Context) error {
	if err := os.MkdirAll(filepath.Dir(c.To+c.Only), 0o755); err != nil {
		return err
	}
	copies := map[uint64]string{}
	return filepath.WalkDir(c.From+c.Only, func(source string, entry fs.DirEntry, err error) error {
		if err = errors.Join(err, context.Cause(ctx)); err != nil {
			return err
		}
		path := strings.TrimPrefix(source, c.From)
		target, skip := c.To+path, c.Skip != nil && c.Skip(path)
		switch {
		case skip && entry.IsDir():
			return fs.SkipDir
		case skip, entry.Type() == fs.ModeSocket:
			return nil
		case !entry.IsDir() && (under(path, linked) || !entry.Type().IsRegular()):
			return os.Link(source, target)
		}

		var info unix.Stat_t
		if err := unix.Lstat(source, &info); err != nil {
			return &fs.PathError{Op: "stat", Path: source, Err: err}
		}
		if entry.IsDir() {
			return errors.Join(os.Mkdir(target, 0o700), copyAttributes(source, target, info))
		}
		if first := copies[info.Ino]; first != "" {
			return os.Link(first, target)
		}
		if info.Nlink > 1 {
			copies[info.Ino] = target
		}
		if c.Like != "" && sameFile(source, c.Like+path, info) {
			return os.Link(c.Like+path, target)
		}
		return errors.Join(copyFile(source, target, info.Size), copyAttributes(source, target, info))
	})
}

// copyFile skips holes, as etcd's log is mostly one. It does not sync, which would keep the nodes paused for long.
func copyFile(source, target string, size int64) (err error) {
	in, err := os.Open(source)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	for end := int64(0); end < size; {
		start, err := in.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break // The rest is a hole.
		}
		if err == nil {
			end, err = in.Seek(start, unix.SEEK_HOLE)
		}
		for _, file := range []*os.File{in, out} {
			_, seekErr := file.Seek(start, io.SeekStart)
			err = errors.Join(err, seekErr)
		}
		if err == nil {
			_, err = io.CopyN(out, in, end-start)
		}
		if err != nil {
			return err
		}
	}
	return out.Truncate(size)
}

// sameFile compares contents too, because a write through a memory map need not change the time.
func sameFile(source, other string, info unix.Stat_t) bool {
	var theirs unix.Stat_t
	if unix.Lstat(other, &theirs) != nil || theirs.Size != info.Size || theirs.Mtim != info.Mtim || theirs.Mode != info.Mode || theirs.Uid != info.Uid || theirs.Gid != info.Gid {
		return false
	}
	first, second := digest(source), digest(other)
	return first != nil && bytes.Equal(first, second)
}

// digest returns nil for a file that cannot be read.
func digest(path string) []byte {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return nil
	}
	return hash.Sum(nil)
}

// copyAttributes includes the extended ones, with which an overlayfs layer marks a folder as opaque.
func copyAttributes(source, target string, info unix.Stat_t) error {
	err := errors.Join(os.Chown(target, int(info.Uid), int(info.Gid)), unix.Chmod(target, info.Mode&0o7777), unix.UtimesNano(target, []unix.Timespec{info.Atim, info.Mtim}))
	names, _ := sysx.LListxattr(source) // Not every file system has them.
	for _, name := range names {
		value, readErr := sysx.LGetxattr(source, name)
		err = errors.Join(err, readErr, sysx.LSetxattr(target, name, value, 0))
	}
	return err
}
