//go:build linux

// Package footprint reduces the resident memory of a process that is mostly idle.
//
// It releases only what can be restored: free heap, and the program's own read-only
// pages, which the kernel maps again when they are next used.
package footprint

import (
	"os"
	"runtime/debug"
	"strconv"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Shrink releases, as far as it can, the memory that the process needed only to start.
// It also halves the garbage collector's target, unless GOGC is set.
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
		if mapping.Inode == program.Ino && !mapping.Perms.Write && unmodified(mapping) {
			unmap(mapping.StartAddr, mapping.EndAddr)
		}
	}
}

// unmap drops the pages of a range. It first splits the folios of up to 2 MiB in which
// the kernel may cache a file: otherwise one function in use would map its whole folio
// again, and keep it from being reclaimed.
func unmap(start, end uintptr) {
	const stride = 64 << 10
	for at := start; at < end; at += stride {
		// madvise on part of a folio splits it.
		advise(at, uintptr(os.Getpagesize()), unix.MADV_COLD)
	}
	advise(start, end-start, unix.MADV_DONTNEED)
}

func advise(start, length, advice uintptr) {
	_, _, _ = unix.Syscall(unix.SYS_MADVISE, start, length, advice)
}

// unmodified reports whether a read-only mapping still equals the file. In a
// position-independent build the loader relocates data and then makes it read-only,
// and dropping those pages would lose the relocations.
func unmodified(mapping *procfs.ProcMap) bool {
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
