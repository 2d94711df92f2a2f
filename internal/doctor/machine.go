//go:build linux

package doctor

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/pki"
)

const (
	gib = 1 << 30
	// minFree is the free space below which a node's images do not fit.
	minFree    = gib
	enoughFree = 5 * gib
	// evictionPercent is the free space below which a kubelet evicts pods by default.
	evictionPercent = 15
	// clockTolerance is the skew that is normal between working clocks.
	clockTolerance = time.Minute
)

func size(bytes uint64) string { return fmt.Sprintf("%.1f GiB", float64(bytes)/gib) }

func readSwap() (uint64, error) {
	var info unix.Sysinfo_t
	err := unix.Sysinfo(&info)
	return uint64(info.Totalswap) * uint64(info.Unit), err //nolint:unconvert // It has 32 bits on some architectures.
}

func checkSwap(host facts) Findings {
	if host.swap == 0 {
		return nil
	}
	return Findings{{
		ID: "swap", Severity: Warning, Message: size(host.swap) + " of swap is on: the node runs, but etcd and the kubelet can be swapped out, and keys with them",
		Remedy: "turn it off, and take it out of /etc/fstab", Commands: []string{"swapoff --all"},
	}}
}

// readClock reports whether the kernel considers the clock unsynchronized. Adjtimex
// with no mode set changes nothing.
func readClock() (unsynced bool, err error) {
	state, err := unix.Adjtimex(&unix.Timex{})
	return state == unix.TIME_ERROR, err
}

func (s Subject) checkClock(host facts) Findings {
	const remedy = "run chrony or systemd-timesyncd; Thole leaves the clock to the host"
	if s.Model != nil && s.Model.Machine.CA != nil {
		if ca, err := pki.ParseCertificate(s.Model.Machine.CA.Crt); err == nil && ca.NotBefore.Sub(host.now) > clockTolerance {
			return Findings{{ID: "clock", Severity: Error, Remedy: remedy, Message: fmt.Sprintf(
				"the clock says %s, and machine.ca is not valid before %s", host.now.UTC().Format(time.RFC3339), ca.NotBefore.UTC().Format(time.RFC3339),
			)}}
		}
	}
	if host.clockUnsynced {
		return Findings{{ID: "clock", Severity: Warning, Message: "the clock is not synchronized, and certificates fail when nodes disagree on the time", Remedy: remedy}}
	}
	return nil
}

// A disk is a file system with some of the node's folders.
type disk struct {
	folders          []string
	kind             string
	free, total      uint64
	readOnly, noExec bool
	device           uint64
}

// fileSystems names the file systems that the checks warn about, by statfs's magic number.
var fileSystems = map[uint32]string{unix.OVERLAYFS_SUPER_MAGIC: "overlayfs", unix.NFS_SUPER_MAGIC: "NFS", unix.TMPFS_MAGIC: "tmpfs"}

func (s Subject) folders() []string {
	folders := []string{paths.Data, paths.KubeletData}
	if _, needed := s.severityFor(controlPlane); needed {
		folders = append(folders, paths.EtcdData)
	}
	return folders
}

func readDisks(folders []string) ([]disk, error) {
	var disks []disk
	for _, folder := range folders {
		var (
			file   unix.Stat_t
			system unix.Statfs_t
		)
		// A folder that is yet to be made will be on its parent's disk.
		nearest := folder
		for errors.Is(unix.Stat(nearest, &file), unix.ENOENT) {
			nearest = filepath.Dir(nearest)
		}
		if err := unix.Statfs(nearest, &system); err != nil {
			return disks, fmt.Errorf("%s: %w", nearest, err)
		}
		if i := slices.IndexFunc(disks, func(d disk) bool { return d.device == file.Dev }); i >= 0 {
			disks[i].folders = append(disks[i].folders, folder)
			continue
		}
		disks = append(disks, disk{
			folders: []string{folder}, kind: fileSystems[uint32(system.Type)], device: file.Dev,
			free: system.Bavail * uint64(system.Bsize), total: system.Blocks * uint64(system.Bsize),
			readOnly: system.Flags&unix.ST_RDONLY != 0, noExec: system.Flags&unix.ST_NOEXEC != 0,
		})
	}
	return disks, nil
}

func checkDisks(host facts) Findings {
	var found Findings
	for _, d := range host.disks {
		add := func(id string, severity Severity, problem, remedy string) {
			found = append(found, Finding{
				ID: "disk-" + filepath.Base(d.folders[0]) + "-" + id, Severity: severity,
				Message: "the disk of " + strings.Join(d.folders, ", ") + " " + problem, Remedy: remedy,
			})
		}
		const elsewhere = "mount a local disk there, with ext4 or XFS"
		hasImages := slices.Contains(d.folders, paths.Data)

		switch {
		case d.readOnly:
			add("kind", Error, "is read-only", "make it writable, or "+elsewhere)
		case hasImages && (d.kind == "overlayfs" || d.kind == "NFS"):
			add("kind", Error, "is "+d.kind+", on which containers cannot have their layers", elsewhere)
		case hasImages && d.noExec:
			add("kind", Error, "is mounted noexec, and the kubelet and etcd are run from it", "mount "+paths.Data+" without noexec")
		case d.kind == "tmpfs":
			add("kind", Warning, "is tmpfs, so a reboot loses the node's data", elsewhere)
		}

		free := fmt.Sprintf("has %s free of %s", size(d.free), size(d.total))
		switch {
		case d.readOnly:
		case d.free < minFree && hasImages && !host.configured:
			add("space", Error, free+", which is too little for a node's images", "free some space, or mount a larger disk there")
		case d.free < enoughFree:
			add("space", Warning, free, "free at least "+size(enoughFree)+", or mount a larger disk there")
		case d.free*100 < d.total*evictionPercent && !slices.Equal(d.folders, []string{paths.EtcdData}):
			add("space", Warning, fmt.Sprintf("%s, and below %d%% the kubelet evicts pods", free, evictionPercent),
				"free some space, or set evictionHard in machine.kubelet.extraConfig")
		}
	}
	return found
}
