//go:build linux

package probe

import (
	"bytes"
	"net/netip"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tholepin/thole/internal/host/command"
	"github.com/tholepin/thole/internal/host/files"
)

const cgroupRoot = "/sys/fs/cgroup"

// Systemd reports whether systemd runs the host.
func Systemd() bool { return files.Exists("/run/systemd/system") }

// CgroupV2 reports whether the host has only the unified hierarchy.
func CgroupV2() bool {
	var stat unix.Statfs_t
	return unix.Statfs(cgroupRoot, &stat) == nil && stat.Type == unix.CGROUP2_SUPER_MAGIC
}

// HugeTLB reports whether containers can be given limits on huge pages.
func HugeTLB() bool {
	controllers, _ := os.ReadFile(cgroupRoot + "/cgroup.controllers")
	return bytes.Contains(controllers, []byte("hugetlb")) || files.Exists(cgroupRoot+"/hugetlb")
}

// AppArmor reports whether profiles can be loaded.
func AppArmor() bool {
	enabled, _ := os.ReadFile("/sys/module/apparmor/parameters/enabled")
	return bytes.HasPrefix(enabled, []byte("Y")) && files.Exists("/sys/kernel/security/apparmor") && command.Exists("apparmor_parser")
}

// CanLowerOOMScore reports whether this process may protect others from the
// kernel's OOM killer.
func CanLowerOOMScore() bool {
	var capabilities [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0])
	return err == nil && capabilities[0].Effective&(1<<unix.CAP_SYS_RESOURCE) != 0
}

// Resolvers returns the DNS servers that a pod can reach, and the search domains.
func Resolvers() (servers []netip.Addr, search []string) {
	// If /etc/resolv.conf names only a stub resolver on loopback, one of the other files
	// has the stub's upstream servers.
	for _, path := range []string{"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf", "/run/NetworkManager/no-stub-resolv.conf", "/run/dnsmasq/resolv.conf"} {
		text, _ := os.ReadFile(path)
		if servers, search = parseResolvConf(string(text)); len(servers) > 0 {
			break
		}
	}
	return servers, search
}

func parseResolvConf(text string) (servers []netip.Addr, search []string) {
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		switch fields := strings.Fields(line); {
		case len(fields) < 2:
		case fields[0] == "search" || fields[0] == "domain":
			search = fields[1:]
		case fields[0] == "nameserver":
			if addr, err := netip.ParseAddr(fields[1]); err == nil && !addr.IsLoopback() && !addr.IsUnspecified() && addr.Zone() == "" {
				servers = append(servers, addr)
			}
		}
	}
	return servers, search
}
