//go:build linux

package process

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/prometheus/procfs"
)

// KillHelpers kills root's processes that have the given name and argument, such as
// the shims of one containerd. It skips other mount namespaces, and so containers and
// the nodes of local clusters. It removes their socket files, which they would have done
// at a clean exit.
func KillHelpers(name, argument string) {
	ours, _ := os.Readlink("/proc/self/ns/mnt")
	dirs, _ := filepath.Glob("/proc/[0-9]*") // The pattern is valid.
	for _, dir := range dirs {
		theirs, _ := os.Readlink(dir + "/ns/mnt")
		status, _ := os.ReadFile(dir + "/status")
		if theirs != ours || !bytes.HasPrefix(status, []byte("Name:\t"+name+"\n")) || !bytes.Contains(status, []byte("\nUid:\t0\t")) {
			continue
		}
		line, _ := os.ReadFile(dir + "/cmdline")
		if pid, err := strconv.Atoi(filepath.Base(dir)); err == nil && bytes.Contains(line, []byte("\x00"+argument+"\x00")) {
			sockets := socketFiles(pid)
			_ = syscall.Kill(pid, syscall.SIGKILL) // It fails only if the process has ended.
			for _, path := range sockets {
				_ = os.Remove(path) // A dead socket that stays does no harm.
			}
		}
	}
}

// socketFiles returns the paths at which a process listens, or none if it has ended.
func socketFiles(pid int) []string {
	const listening = 1 << 16
	proc, procErr := procfs.NewDefaultFS()
	owner, ownerErr := procfs.NewProc(pid)
	if procErr != nil || ownerErr != nil {
		return nil
	}
	open, openErr := owner.FileDescriptorTargets()
	sockets, socketsErr := proc.NetUNIX()
	if openErr != nil || socketsErr != nil {
		return nil
	}
	var paths []string
	for _, socket := range sockets.Rows {
		if socket.Flags&listening != 0 && filepath.IsAbs(socket.Path) && slices.Contains(open, fmt.Sprintf("socket:[%d]", socket.Inode)) {
			paths = append(paths, socket.Path)
		}
	}
	return paths
}
