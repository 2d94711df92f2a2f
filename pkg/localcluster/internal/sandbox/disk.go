//go:build linux

package sandbox

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tholepin/thole/internal/host/files"
)

// overlaid are the host's folders that a node sees, but changes only for itself.
var overlaid = []string{"/etc", "/opt", "/usr"}

// hidden are folders inside the overlaid ones that start empty: on the host they belong to
// another Kubernetes, runtime or agent.
var hidden = []string{
	"/etc/cni", "/etc/containerd", "/etc/cri", "/etc/kubernetes", "/etc/nri", "/etc/thole",
	"/opt/cni", "/opt/containerd", "/opt/nri", "/usr/libexec/kubernetes",
}

// prepareDisk lays out the node's disk, which is the working directory.
func prepareDisk() error {
	dirs := []string{"root", "var/lib", "var/log", "var/cache", "var/tmp"}
	for _, dir := range overlaid {
		dirs = append(dirs, "upper"+dir, "work"+dir)
	}
	for _, dir := range dirs {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	// The folders of the console log and of the images were made under the caller's umask.
	err := errors.Join(os.Chmod("var", 0o755), os.Chmod("var/lib", 0o755), os.Chmod("var/log", 0o755), os.Chmod("var/tmp", 0o777|fs.ModeSticky))
	if err != nil {
		return err
	}
	for link, target := range map[string]string{"var/run": "../run", "var/lock": "../run/lock"} {
		if err := os.Symlink(target, link); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	for _, dir := range hidden {
		if err := os.MkdirAll("upper"+dir, 0o755); err != nil {
			return err
		}
		if err := unix.Setxattr("upper"+dir, "trusted.overlay.opaque", []byte("y"), 0); err != nil {
			return fmt.Errorf("hide the host's %s: %w; %s", dir, err, diskAdvice)
		}
	}
	return nil
}

// copyPrograms copies and does not bind, so that a CNI's installer can replace them.
func copyPrograms(programs []string) error {
	for _, path := range programs {
		if files.Exists("upper" + path) {
			continue
		}
		content, err := os.ReadFile(path)
		if err == nil {
			err = os.MkdirAll(filepath.Dir("upper"+path), 0o755)
		}
		if err == nil {
			err = files.WriteFrom("upper"+path, bytes.NewReader(content), files.Access{Mode: 0o755})
		}
		if err != nil {
			return fmt.Errorf("copy the host's %s: %w", path, err)
		}
	}
	return nil
}

const diskAdvice = "the clusters' folder must be on a file system that overlayfs can write to, such as ext4 or XFS; set THOLE_CLUSTER_DIR"

// writeEtc gives the node its own identity and resolver.
func writeEtc(spec Spec) error {
	id, err := os.ReadFile(machineIDCopy)
	if err != nil || len(id) == 0 {
		raw := make([]byte, 16)
		_, _ = rand.Read(raw) // It never fails.
		id = []byte(hex.EncodeToString(raw) + "\n")
	}
	for path, text := range map[string]string{
		machineIDCopy:      string(id),
		"/etc/machine-id":  string(id),
		"/etc/hostname":    spec.Hostname + "\n",
		"/etc/hosts":       fmt.Sprintf("127.0.0.1 localhost\n::1 localhost ip6-localhost\n%s %s\n", spec.Address.Addr(), spec.Hostname),
		"/etc/resolv.conf": spec.ResolvConf,
	} {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		// Write even if the host's file has this text, or the node would see later edits to it.
		if err := files.WriteFrom(path, strings.NewReader(text), files.Access{Mode: 0o644}); err != nil {
			return err
		}
	}
	return nil
}

// machineIDCopy keeps the node's machine ID between boots. /etc/machine-id cannot tell
// whether the node has one yet, because the overlay shows the host's at first.
const machineIDCopy = "/var/lib/dbus/machine-id"
