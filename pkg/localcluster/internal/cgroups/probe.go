//go:build linux

package cgroups

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// Root is where cgroups are mounted, on the host and in a node.
const Root = "/sys/fs/cgroup"

// Probe reads the facts that Place needs.
func Probe() (Facts, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(Root))
	if err != nil {
		return Facts{}, fmt.Errorf("list cgroup mounts: %w", err)
	}
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return Facts{}, err
	}
	f := Facts{Parents: locate(mounts, string(membership))}
	if len(f.Parents) != 1 || !f.Parents[0].V2 {
		return f, nil
	}

	_, err = os.Stat("/run/systemd/system")
	f.Systemd = err == nil
	if parent := os.Getenv(ParentVariable); parent != "" {
		if f.Parents[0].Dir, err = filepath.Abs(parent); err != nil {
			return Facts{}, err
		}
		f.Chosen = true
	}
	control, err := os.ReadFile(filepath.Join(f.Parents[0].Dir, "cgroup.subtree_control"))
	if err != nil {
		return Facts{}, fmt.Errorf("read the parent cgroup: %w", err)
	}
	f.SubtreeControl = strings.Fields(string(control))
	return f, nil
}

// locate finds the folder of each cgroup in the text of a /proc/PID/cgroup.
func locate(mounts []*mountinfo.Info, membership string) []Hierarchy {
	var found []Hierarchy
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) != 3 {
			continue
		}
		controller, _, _ := strings.Cut(fields[1], ",")
		for _, m := range slices.Backward(mounts) {
			v2 := controller == "" && m.FSType == "cgroup2"
			v1 := m.FSType == "cgroup" && slices.Contains(strings.Split(m.VFSOptions, ","), controller)
			// A container may see only a part of the tree.
			if rel, err := filepath.Rel(m.Root, fields[2]); (v1 || v2) && err == nil && filepath.IsLocal(rel) {
				found = append(found, Hierarchy{Mount: m.Mountpoint, Dir: filepath.Join(m.Mountpoint, rel), V2: v2})
				break
			}
		}
	}
	return found
}
