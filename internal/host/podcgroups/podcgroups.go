//go:build linux

// Package podcgroups removes the tree of cgroups that a kubelet leaves behind.
//
// It first kills whatever still runs in the tree, since the kernel removes only empty cgroups.
package podcgroups

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/tholepin/thole/internal/host/probe"
	"github.com/tholepin/thole/internal/host/systemd"
)

// exitTimeout is how long killed processes may take to leave their cgroup.
const exitTimeout = 10 * time.Second

// roots returns the tree's root folder in each hierarchy, as either cgroup driver names it.
func roots(name string) []string {
	root := "/sys/fs/cgroup/*/"
	if probe.CgroupV2() {
		root = "/sys/fs/cgroup/"
	}
	plain, _ := filepath.Glob(root + name) // The patterns are valid.
	sliced, _ := filepath.Glob(root + name + ".slice")
	return append(plain, sliced...)
}

// Exist reports whether there is a tree of that name.
func Exist(name string) bool { return len(roots(name)) > 0 }

// Remove kills what still runs in a tree, and deletes it.
func Remove(name string) error {
	var errs []error
	// Stop the slice first, or systemd would recreate the cgroups of its units.
	if slice := systemd.Unit(name + ".slice"); probe.Systemd() && slice.Active() {
		errs = append(errs, slice.Stop())
	}
	deadline := time.Now().Add(exitTimeout)
	for _, top := range roots(name) {
		var dirs []string
		_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return nil
		})
		for _, dir := range slices.Backward(dirs) {
			errs = append(errs, remove(dir, deadline))
		}
	}
	return errors.Join(errs...)
}

func remove(dir string, deadline time.Time) error {
	for ; ; time.Sleep(20 * time.Millisecond) {
		switch err := syscall.Rmdir(dir); {
		case err == nil || errors.Is(err, fs.ErrNotExist):
			return nil
		case !errors.Is(err, syscall.EBUSY) || time.Now().After(deadline):
			return fmt.Errorf("remove cgroup %s: %w", dir, err)
		}
		members, _ := os.ReadFile(dir + "/cgroup.procs")
		for member := range strings.FieldsSeq(string(members)) {
			// A process of another PID namespace shows as zero.
			if pid, _ := strconv.Atoi(member); pid > 1 {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
	}
}
