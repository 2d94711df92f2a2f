//go:build linux

package cgroups

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Limits are what a node may use. A zero field is no limit.
type Limits struct {
	// CPUs are the numbers of the host's processors. A quota would not do: on cgroup v1 it
	// refuses a pod whose own limit is higher.
	CPUs   []int
	Memory int64
}

// CPUList returns the processors as the kernel lists them.
func (l Limits) CPUList() string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(l.CPUs), "[]"), " ", ",")
}

// UsableCPUs returns the processors that this process may run on.
func UsableCPUs() (usable []int) {
	var set unix.CPUSet
	_ = unix.SchedGetaffinity(0, &set) // It fails only for another process.
	for cpu := 0; len(usable) < set.Count(); cpu++ {
		if set.IsSet(cpu) {
			usable = append(usable, cpu)
		}
	}
	return usable
}

// ChooseCPUs gives the node at an index its processors, so that nodes share as few as they can.
func ChooseCPUs(usable []int, count, index int) (chosen []int) {
	for i := range min(count, len(usable)) {
		chosen = append(chosen, usable[(index*count+i)%len(usable)])
	}
	slices.Sort(chosen)
	return chosen
}

// limit sets each limit in whichever hierarchy has its controller.
func (p Plan) limit(limits Limits) error {
	set := func(value string, files ...string) error {
		for _, h := range p.Groups {
			for _, file := range files {
				if _, err := os.Stat(filepath.Join(h.Dir, file)); err == nil {
					return write(h.Dir, file, value)
				}
			}
		}
		return fmt.Errorf("no cgroup has the file %s", files[0])
	}
	if len(limits.CPUs) > 0 {
		if err := set(limits.CPUList(), "cpuset.cpus"); err != nil {
			return fmt.Errorf("limit the node's processors: %w", err)
		}
	}
	if limits.Memory > 0 {
		if err := set(strconv.FormatInt(limits.Memory, 10), "memory.max", "memory.limit_in_bytes"); err != nil {
			return fmt.Errorf("limit the node's memory: %w", err)
		}
	}
	return nil
}
