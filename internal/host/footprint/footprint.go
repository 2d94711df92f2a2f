//go:build linux

// Package footprint gives back the memory that this process needed only to start.
//
// It discards nothing that cannot be had again: free heap, and the mappings of the
// program's own read-only pages, which the kernel maps again when they are next used.
package footprint

import (
	"runtime/debug"
	"strconv"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Shrink does its best; a process works as well without it.
func Shrink() {
	self, err := procfs.Self()
	if err != nil {
		return
	}
	mappings, _ := self.ProcMaps()
	debug.FreeOSMemory()
	var program unix.Stat_t
	if unix.Stat("/proc/"+strconv.Itoa(self.PID)+"/exe", &program) != nil {
		return
	}
	for _, mapping := range mappings {
		if mapping.Inode == program.Ino && !mapping.Perms.Write && pristine(mapping) {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, mapping.StartAddr, mapping.EndAddr-mapping.StartAddr, unix.MADV_DONTNEED)
		}
	}
}

// pristine tells code and constants from what the loader of a position-independent
// build has changed and then made read-only, which would be lost.
func pristine(mapping *procfs.ProcMap) bool {
	return mapping.Perms.Execute || !positionIndependent()
}

func positionIndependent() bool {
	info, known := debug.ReadBuildInfo()
	if !known {
		return true
	}
	settings := map[string]string{}
	for _, setting := range info.Settings {
		settings[setting.Key] = setting.Value
	}
	// An external linker also relocates a part of a fixed-address program.
	return settings["-buildmode"] != "exe" || settings["CGO_ENABLED"] != "0"
}
