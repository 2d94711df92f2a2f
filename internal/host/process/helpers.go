//go:build linux

package process

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

// KillHelpers kills root's processes that have the given name and argument, such as
// the shims of one containerd. It skips other mount namespaces, and so containers and
// the nodes of local clusters.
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
			_ = syscall.Kill(pid, syscall.SIGKILL) // It fails only if the process has ended.
		}
	}
}
