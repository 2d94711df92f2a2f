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

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/tholepin/thole/pkg/localcluster/internal/cgroups"
)

// replaced are the folders in which a node sees nothing of the host's.
var replaced = []string{"/var", "/run", "/tmp", "/dev/shm", "/sys", "/proc"}

// masked are the machine-wide sysctls that the kubelet sets unless they already
// read as it wants. The node sees plain files with those values.
var masked = map[string]string{
	"vm/overcommit_memory":      "1",
	"vm/panic_on_oom":           "0",
	"kernel/panic":              "10",
	"kernel/panic_on_oops":      "1",
	"kernel/keys/root_maxkeys":  "1000000",
	"kernel/keys/root_maxbytes": "25000000",
}

const hardened = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// mountAll builds the node's view of the file system.
func mountAll(spec Spec) error {
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := os.Chdir(spec.Dir); err != nil {
		return err
	}
	if err := prepareDisk(); err != nil {
		return err
	}
	if err := copyPrograms(spec.Copies); err != nil {
		return err
	}
	hostMounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return fmt.Errorf("list mounts: %w", err)
	}

	// Open the bind mounts from the host before the node's own mounts cover their sources.
	var opener bindOpener
	disk := opener.open("var", "/var", false)
	var groups, shares []bindMount
	for _, group := range spec.Cgroups {
		groups = append(groups, opener.open(group.Dir, group.Mount, false))
	}
	for _, path := range pathsToBind(spec.Share, spec.Private, hostMounts) {
		shares = append(shares, opener.open(path, path, true))
	}
	var mounts []bindMount
	for _, m := range spec.Mounts {
		mounts = append(mounts, opener.openTree(m.Host, m.Node, m.ReadOnly))
	}
	ownRoot := func() error { return nil }
	if spec.Private || len(spec.Mounts) > 0 {
		// It is attached anywhere, as it becomes the root at once.
		root := opener.open("root", "/run/thole-root", false)
		ownRoot = func() error { return replaceRoot(root, spec) }
	}
	if opener.err != nil {
		return opener.err
	}
	aliases := cgroupAliases()

	for _, step := range []func() error{
		mountOverlays,
		func() error { return os.Chdir("/") },
		func() error { dropHostMounts(hostMounts); return disk.attach() },
		mountFresh,
		func() error { return mountCgroups(groups, aliases) },
		func() error { return maskFiles(spec.Limits) },
		ownRoot,
		// The shares come last, so that no mount covers the node's own programs.
		func() error { return attachAll(append(mounts, shares...)) },
		// Pods need mount propagation. These peer groups are new, so none reaches the host.
		func() error { return mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "") },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// pathsToBind returns the paths that the node's own mounts would cover: shared
// ones, and mounts under /usr, which an overlay does not show.
func pathsToBind(share []string, private bool, hostMounts []*mountinfo.Info) []string {
	var paths []string
	for _, m := range hostMounts {
		if strings.HasPrefix(m.Mountpoint, "/usr/") {
			paths = append(paths, m.Mountpoint)
		}
	}
	for _, path := range share {
		if private || under(path, replaced) || under(path, overlaid) {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

func under(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") })
}

func mountOverlays() error {
	for _, dir := range overlaid {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		// Relative paths need no escaping. An index would tie the disk to one host root.
		options := fmt.Sprintf("lowerdir=%[1]s,upperdir=upper%[1]s,workdir=work%[1]s,index=off", dir)
		if err := mount("overlay", dir, "overlay", 0, options); err != nil {
			return fmt.Errorf("%w; %s", err, diskAdvice)
		}
	}
	return nil
}

// dropHostMounts detaches what is about to be covered. The kubelet would still
// find it in the mount table, and Docker's volumes would be kept busy.
func dropHostMounts(hostMounts []*mountinfo.Info) {
	for _, m := range slices.Backward(hostMounts) {
		if under(m.Mountpoint, replaced) {
			_ = unix.Unmount(m.Mountpoint, unix.MNT_DETACH) // One that stays is covered.
		}
	}
}

func mountFresh() error {
	for _, m := range []struct {
		kind, target string
		flags        uintptr
		options      string
	}{
		{"proc", "/proc", hardened, ""},
		{"sysfs", "/sys", hardened, ""},
		// Most of sysfs is machine-wide, so the node gets it read-only.
		{"", "/sys", hardened | unix.MS_REMOUNT | unix.MS_BIND | unix.MS_RDONLY, ""},
		{"tmpfs", "/run", unix.MS_NOSUID | unix.MS_NODEV, "mode=755"},
		{"tmpfs", "/tmp", unix.MS_NOSUID | unix.MS_NODEV, "mode=1777"},
		{"tmpfs", "/dev/shm", unix.MS_NOSUID | unix.MS_NODEV, "mode=1777"},
	} {
		if err := mount(m.kind, m.target, m.kind, m.flags, m.options); err != nil {
			return err
		}
	}
	return os.Mkdir("/run/lock", 0o755)
}

// cgroupAliases returns the links of a v1 host, such as cpu to cpu,cpuacct.
func cgroupAliases() map[string]string {
	aliases := map[string]string{}
	entries, _ := os.ReadDir(cgroups.Root)
	for _, entry := range entries {
		link := filepath.Join(cgroups.Root, entry.Name())
		if target, err := os.Readlink(link); err == nil {
			aliases[link] = target
		}
	}
	return aliases
}

// mountCgroups shows each of the node's cgroups as the top of its hierarchy.
func mountCgroups(groups []bindMount, aliases map[string]string) error {
	if !slices.ContainsFunc(groups, func(b bindMount) bool { return b.target == cgroups.Root }) {
		if err := mount("tmpfs", cgroups.Root, "tmpfs", hardened, "mode=755"); err != nil {
			return err
		}
	}
	for link, target := range aliases {
		if err := os.Symlink(target, link); err != nil {
			return err
		}
	}
	return attachAll(groups)
}

// maskFiles covers the machine-wide sysctls, and the files from which the kubelet learns the machine's size.
func maskFiles(limits cgroups.Limits) error {
	texts := map[string]string{}
	for name, value := range masked {
		texts["/proc/sys/"+name] = value + "\n"
	}
	if len(limits.CPUs) > 0 {
		texts["/sys/devices/system/cpu/online"] = limits.CPUList() + "\n"
	}
	if limits.Memory > 0 {
		texts["/proc/meminfo"] = fmt.Sprintf("MemTotal: %[1]d kB\nMemFree: %[1]d kB\nMemAvailable: %[1]d kB\nSwapTotal: 0 kB\nSwapFree: 0 kB\n", limits.Memory>>10)
	}

	const dir = "/run/thole-sysctls"
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	for path, text := range texts {
		file := filepath.Join(dir, filepath.Base(path))
		if err := os.WriteFile(file, []byte(text), 0o644); err != nil {
			return err
		}
		// A sysctl that this kernel lacks cannot be changed either.
		if err := mount(file, path, "", unix.MS_BIND, ""); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s: %w", strings.TrimSpace(kind+" on "+target), err)
	}
	return nil
}
