//go:build linux

package ledger

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/tholepin/thole/internal/host/files"
)

// Copy is the kind of a CopyIfFree.
const Copy Kind = "copy"

// CopyIfFree is the change that makes a program or a socket available at a second path, unless
// something else is there. Undoing it leaves whatever has since replaced the copy.
//
// A program is copied, because an installer would write through a link to the original. A socket
// gets a hard link, because a symlink leads nowhere in a pod that mounts only its folder.
func CopyIfFree(source, path string) (Change, error) {
	id, err := fingerprint(source)
	return Change{Kind: Copy, Name: path, source: source, fingerprint: id}, err
}

// fingerprint tells a file from one that replaces it.
func fingerprint(path string) (string, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return "", err
	}
	if !info.Mode().IsRegular() {
		// The time is needed because inode numbers repeat after a reboot.
		return fmt.Sprint("inode ", info.Sys().(*syscall.Stat_t).Ino, " of ", info.ModTime().UnixNano()), nil
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return fmt.Sprintf("sha256 %x", hash.Sum(nil)), err
}

// staged is where a copy is written before it gets its name.
func staged(path string) string {
	return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".thole")
}

// makeCopy ends with a link, which unlike a rename never replaces anything.
func makeCopy(source, path string) error {
	info, err := os.Lstat(source)
	if err != nil {
		return err
	}
	if info.Mode().IsRegular() {
		file, err := os.Open(source)
		if err != nil {
			return err
		}
		defer file.Close()
		source = staged(path)
		if err := files.WriteFrom(source, file, files.Access{Mode: 0o755}); err != nil {
			return err
		}
		defer os.Remove(source)
	}
	if err := os.Link(source, path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func removeCopy(record Record) error {
	if err := files.Remove(staged(record.Name)); err != nil {
		return err
	}
	if id, err := fingerprint(record.Name); err != nil || id != record.Fingerprint {
		return err
	}
	return files.Remove(record.Name)
}
