//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Mount shows a file or folder of the host in a node.
type Mount struct {
	Host     string `json:"host"`
	Node     string `json:"node"`
	ReadOnly bool   `json:"readOnly,omitempty"`
}

// system are the only other entries of the host's root that a private node sees, read-only. Its
// programs are the host's.
var system = []string{"/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix", "/gnu"}

// devices are all that a private node has of the host's /dev.
var devices = []string{"full", "fuse", "kmsg", "net/tun", "null", "random", "tty", "urandom", "zero"}

// rootPlan is what a node's own root takes from the one that it replaces.
type rootPlan struct {
	binds []bindMount
	// links has the target of each symbolic link.
	links map[string]string
}

// replaceRoot makes a folder of the node's disk its root, and binds into that what the node is to see
// of the present one. Mount points can then be made without writing to the host.
func replaceRoot(root bindMount, spec Spec) error {
	plan, opener := rootPlan{links: map[string]string{}}, bindOpener{}
	if spec.Private {
		for _, path := range slices.Concat(system, overlaid, replaced) {
			plan.take(&opener, path, slices.Contains(system, path))
		}
		for _, name := range devices {
			plan.take(&opener, "/dev/"+name, false)
		}
	} else if err := plan.takeAll(&opener, "/", hostParents(spec.Mounts)); err != nil {
		return err
	}
	if opener.err != nil {
		return opener.err
	}

	if err := errors.Join(root.attach(), os.Chdir(root.target)); err != nil {
		return err
	}
	// This stacks the old root on the new one, from where it is detached.
	if err := unix.PivotRoot(".", "."); err != nil {
		return fmt.Errorf("change the node's root: %w", err)
	}
	if err := errors.Join(unix.Unmount(".", unix.MNT_DETACH), os.Chdir("/")); err != nil {
		return fmt.Errorf("detach the host's root: %w", err)
	}
	if spec.Private {
		if err := mountDev(plan.links); err != nil {
			return err
		}
	}
	for link, target := range plan.links {
		_ = os.Remove(link) // That of the last boot.
		if err := errors.Join(os.MkdirAll(filepath.Dir(link), 0o755), os.Symlink(target, link)); err != nil {
			return err
		}
	}
	return attachAll(plan.binds)
}

// take adds a path as it is now, if it exists.
func (r *rootPlan) take(opener *bindOpener, path string, readOnly bool) {
	if target, err := os.Readlink(path); err == nil {
		r.links[path] = target
	} else if !errors.Is(err, fs.ErrNotExist) {
		r.binds = append(r.binds, opener.openTree(path, path, readOnly))
	}
}

// takeAll adds each entry of a folder. Of an entry that is, or is above, one of the parents, it
// adds the entries instead, so that the folder itself is the node's own.
func (r *rootPlan) takeAll(opener *bindOpener, dir string, parents []string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if slices.ContainsFunc(parents, func(parent string) bool { return under(parent, []string{path}) }) {
			err = errors.Join(err, r.takeAll(opener, path, parents))
		} else {
			r.take(opener, path, false)
		}
	}
	return err
}

// hostParents returns the host's folders in which mount points must be made.
func hostParents(mounts []Mount) (parents []string) {
	for _, m := range mounts {
		for dir := m.Node; ; dir = filepath.Dir(dir) {
			resolved, err := filepath.EvalSymlinks(dir)
			if err != nil {
				continue
			}
			if dir != m.Node && !under(resolved, replaced) && !under(resolved, overlaid) {
				parents = append(parents, resolved)
			}
			break
		}
	}
	return parents
}

// mountDev gives a private node an empty /dev with terminals of its own, and adds the usual links.
func mountDev(links map[string]string) error {
	if err := errors.Join(os.MkdirAll("/dev", 0o755), os.MkdirAll("/root", 0o700), mount("tmpfs", "/dev", "tmpfs", unix.MS_NOSUID, "mode=755")); err != nil {
		return err
	}
	links["/dev/ptmx"], links["/dev/fd"] = "pts/ptmx", "/proc/self/fd"
	for fd, name := range strings.Fields("stdin stdout stderr") {
		links["/dev/"+name] = fmt.Sprint("/proc/self/fd/", fd)
	}
	return errors.Join(os.Mkdir("/dev/pts", 0o755), mount("devpts", "/dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=0666"))
}

// CheckMountPoint refuses a path at which a mount would break the node, or put the host's files where the node deletes.
func CheckMountPoint(path string, managed ...string) error {
	if !filepath.IsAbs(path) {
		return errors.New("the node's path must be absolute")
	}
	managed = append(managed, "/proc", "/sys")
	for _, needed := range slices.Concat(managed, overlaid, system, []string{"/dev", "/var/log", "/usr/bin", "/usr/sbin", "/usr/lib"}) {
		if path == "/" || under(needed, []string{path}) || under(path, managed) {
			return fmt.Errorf("the node needs %s for itself; choose another path in the node", path)
		}
	}
	return nil
}
