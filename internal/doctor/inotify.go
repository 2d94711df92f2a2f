//go:build linux

package doctor

import (
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
)

// inotifyLimits are enough for a few local nodes, which all count against the machine's root user.
var inotifyLimits = []struct {
	name   string
	enough uint64
}{{"max_user_instances", 512}, {"max_user_watches", 65536}}

// ExamineForLocalClusters checks the limits that the agent raises on a host of its own, and that
// a local node must leave alone because the whole machine shares them.
func ExamineForLocalClusters() Findings {
	return checkInotify(facts{inotify: readInotify(os.DirFS("/"))})
}

// readInotify leaves out a limit that cannot be read.
func readInotify(root fs.FS) map[string]uint64 {
	values := map[string]uint64{}
	for _, limit := range inotifyLimits {
		text, _ := fs.ReadFile(root, "proc/sys/fs/inotify/"+limit.name)
		if value, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err == nil {
			values[limit.name] = value
		}
	}
	return values
}

func checkInotify(host facts) Findings {
	var found Findings
	for _, limit := range inotifyLimits {
		if value, known := host.inotify[limit.name]; known && value < limit.enough {
			found = append(found, Finding{
				ID: "inotify-" + limit.name, Severity: Warning,
				Message:  fmt.Sprintf("fs.inotify.%s is %d, at which the pods of a local cluster can fail with \"too many open files\"", limit.name, value),
				Remedy:   "'thole install' raises it for a node; for local clusters, run:",
				Commands: []string{fmt.Sprintf("sysctl fs.inotify.%s=%d", limit.name, limit.enough)},
			})
		}
	}
	return found
}
