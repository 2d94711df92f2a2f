//go:build linux

package inventory

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/tholepin/thole/internal/host/files"
)

// Invoker returns the user who ran sudo, or else that of this process.
func Invoker() (uid, gid int) {
	uid, uidErr := strconv.Atoi(os.Getenv("SUDO_UID"))
	gid, gidErr := strconv.Atoi(os.Getenv("SUDO_GID"))
	if uidErr != nil || gidErr != nil {
		return os.Getuid(), os.Getgid()
	}
	return uid, gid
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
	dir := s.clientDir(cluster)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	uid, gid := Invoker()
	return os.Lchown(dir, uid, gid)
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

// WriteCredentials writes a file that only the cluster's owner can read.
func (s Store) WriteCredentials(cluster, path string, data []byte) error {
	var owner unix.Stat_t
	if err := unix.Lstat(s.clientDir(cluster), &owner); err != nil {
		return &fs.PathError{Op: "stat", Path: s.clientDir(cluster), Err: err}
	}
	return files.WriteFrom(path, bytes.NewReader(data), files.Access{Mode: 0o600, Owner: int(owner.Uid), Group: int(owner.Gid)})
}

// MakeOwnDir makes a folder and those above it, as far as they are missing, for the invoking user.
func MakeOwnDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || filepath.Dir(dir) == dir {
		return err
	}
	uid, gid := Invoker()
	dir = filepath.Clean(dir)
	if err := errors.Join(MakeOwnDir(filepath.Dir(dir)), os.Mkdir(dir, 0o700)); err != nil {
		return err
	}
	return os.Lchown(dir, uid, gid)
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

// removeFile also removes the temporary file of an earlier release's killed write.
func removeFile(path string) error {
	return errors.Join(files.Remove(path+".partial"), files.Remove(path))
}

func removeIfEmpty(dir string) error {
	switch err := unix.Rmdir(dir); err {
	case nil, unix.ENOENT, unix.ENOTEMPTY:
		return nil
	default:
		return &fs.PathError{Op: "remove", Path: dir, Err: err}
	}
}
