//go:build linux

package probe

import (
	"os"
	"strings"
)

// OperatingSystem returns the host's name for its distribution, as the kubelet
// reports it.
func OperatingSystem() string {
	for _, path := range []string{"/etc/os-release", "/usr/lib/os-release"} {
		text, _ := os.ReadFile(path)
		for line := range strings.Lines(string(text)) {
			if name, found := strings.CutPrefix(line, "PRETTY_NAME="); found {
				return strings.Trim(name, "\"'\n")
			}
		}
	}
	return "Linux"
}
