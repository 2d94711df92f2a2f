//go:build linux

package record

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

const partial = ".partial"

type owner struct{ uid, gid int }

// invoker returns the user who ran sudo, or -1s, which chown leaves alone.
func invoker() owner {
	uid, uidErr := strconv.Atoi(os.Getenv("SUDO_UID"))
	gid, gidErr := strconv.Atoi(os.Getenv("SUDO_GID"))
	if uidErr != nil || gidErr != nil {
		return owner{-1, -1}
	}
	return owner{uid, gid}
}

// Kubeconfig returns the path of a cluster's kubeconfig.
func (s Store) Kubeconfig(cluster string) string {
	return filepath.Join(s.clientDir(cluster), "kubeconfig")
}

// Talosconfig returns the path of a cluster's talosconfig.
func (s Store) Talosconfig(cluster string) string {
	return filepath.Join(s.clientDir(cluster), "talosconfig")
}

func (s Store) clientDir(cluster string) string { return filepath.Join(s.Dir(cluster), "client") }

// MakeClientDir makes the folder for a cluster's credentials. It belongs to the
// invoking user, because kubectl puts a lock file beside its config.
func (s Store) MakeClientDir(cluster string) error {
	dir, user := s.clientDir(cluster), invoker()
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	return os.Lchown(dir, user.uid, user.gid)
}

// Owner returns the user who created a cluster through sudo, or else root. It is
// the owner of the folder for credentials, whoever starts the cluster later.
func (s Store) Owner(cluster string) uint32 {
	var info unix.Stat_t
	if unix.Lstat(s.clientDir(cluster), &info) != nil {
		return 0
	}
	return info.Uid
}

// WriteCredentials writes a file that only the invoking user can read.
func WriteCredentials(path string, data []byte) error {
	return writeFile(path, data, 0o600, invoker())
}

// writeFile replaces a file atomically and durably, and follows no link.
func writeFile(path string, data []byte, mode fs.FileMode, user owner) error {
	_ = os.Remove(path + partial)
	f, err := os.OpenFile(path+partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err := errors.Join(err, f.Chmod(mode), f.Chown(user.uid, user.gid), f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// makePublicDir makes a folder that anyone can read, whatever the umask.
func makePublicDir(dir string) error {
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.Chmod(dir, 0o755)
}

func removeFile(path string) error {
	var errs []error
	for _, name := range []string{path + partial, path} {
		if err := os.Remove(name); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func removeIfEmpty(dir string) error {
	switch err := unix.Rmdir(dir); err {
	case nil, unix.ENOENT, unix.ENOTEMPTY:
		return nil
	default:
		return &fs.PathError{Op: "remove", Path: dir, Err: err}
	}
}
