//go:build linux

// Package footprint keeps small a process that mostly waits.
//
// It discards nothing that cannot be had again: free heap, and the mappings of the
// program's own read-only pages, which the kernel maps again when they are next used.
package footprint

import (
	"os"
	"runtime/debug"
	"strconv"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Shrink gives back what the process needed only to start, as far as it can. From
// then on half as much garbage may gather, unless GOGC says how much may.
func Shrink() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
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
			unmap(mapping.StartAddr, mapping.EndAddr)
		}
	}
}

// unmap first breaks up the blocks of up to 2 MiB in which the kernel may cache a file.
// One function in use would bring back its whole block, and keep it from being reclaimed.
func unmap(start, end uintptr) {
	const stride = 64 << 10
	for at := start; at < end; at += stride {
		// Advice about a part of a block splits it.
		advise(at, uintptr(os.Getpagesize()), unix.MADV_COLD)
	}
	advise(start, end-start, unix.MADV_DONTNEED)
}

func advise(start, length, advice uintptr) {
	_, _, _ = unix.Syscall(unix.SYS_MADVISE, start, length, advice)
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
