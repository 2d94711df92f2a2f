package command

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// SystemPath is the PATH of the services, whatever the agent was started with.
const SystemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Find returns the path of a program that Thole ships, or else of the host's.
func Find(name string) (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", fmt.Errorf("find %s: %w", name, err)
	}
	shipped := ShippedDirs(self)
	if path := FindIn(name, slices.Concat(shipped, filepath.SplitList(SearchPath()))); path != "" {
		return path, nil
	}
	return "", fmt.Errorf("find %s: it is neither in %s nor on the host; install it", name, shipped[1])
}

// Exists reports whether Find finds a program.
func Exists(name string) bool {
	_, err := Find(name)
	return err == nil
}

// ShippedDirs returns where the programs are that came with a thole binary. In a
// build tree libexec is beside the binary; installed, it is beside bin.
func ShippedDirs(binary string) []string {
	bin := filepath.Dir(binary)
	return []string{filepath.Join(bin, "libexec/thole"), filepath.Join(bin, "../libexec/thole")}
}

// SearchPath is [SystemPath], and then what this process's PATH adds to it.
func SearchPath() string {
	dirs := filepath.SplitList(SystemPath)
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return strings.Join(dirs, ":")
}

// FindIn returns the program in the first of the folders that has it, or "". It skips relative
// folders, so that root never runs what lies in its working folder.
func FindIn(name string, dirs []string) string {
	for _, dir := range dirs {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil && filepath.IsAbs(path) {
			return path
		}
	}
	return ""
}
