//go:build linux

package cgroups

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Create makes the cgroups and puts a node's first process at their top, which
// is where its cgroup namespace must be rooted.
func (p Plan) Create(ctx context.Context, pid int, limits Limits) error {
	if p.Scope != "" {
		return startScope(ctx, p.Scope, p.Groups[0].Dir, pid, limits)
	}
	for _, h := range p.Groups {
		if err := os.Mkdir(h.Dir, 0o755); err != nil {
			return fmt.Errorf("make the node's cgroup: %w", err)
		}
		if !h.V2 {
			if err := inheritCpuset(h.Dir); err != nil {
				return err
			}
		}
		if err := move(h.Dir, pid); err != nil {
			return err
		}
	}
	return p.limit(limits)
}

// Join puts another process beside the node's PID 1.
func (p Plan) Join(pid int) error {
	for _, h := range p.Groups {
		if err := move(h.processDir(), pid); err != nil {
			return err
		}
	}
	return nil
}

// EnableControllers runs inside a node. It moves the caller from the top of a v2 tree to
// its leaf, and then enables every controller for the kubelet's cgroups.
func EnableControllers(top string) error {
	leaf := filepath.Join(top, Leaf)
	if err := os.Mkdir(leaf, 0o755); err != nil {
		return err
	}
	if err := move(leaf, os.Getpid()); err != nil {
		return err
	}
	controllers, err := os.ReadFile(filepath.Join(top, "cgroup.controllers"))
	if err != nil {
		return err
	}
	for _, name := range strings.Fields(string(controllers)) {
		if err := write(top, "cgroup.subtree_control", "+"+name); err != nil {
			return fmt.Errorf("enable the %s controller: %w", name, err)
		}
	}
	return nil
}

// Thaw wakes frozen processes, which on cgroup v1 do not die of SIGKILL. runc
// freezes a container for a moment while it updates it.
func (p Plan) Thaw() {
	for _, h := range p.Groups {
		if _, err := os.Stat(filepath.Join(h.Dir, "freezer.state")); err != nil {
			continue
		}
		for _, dir := range tree(h.Dir) {
			_ = write(dir, "freezer.state", "THAWED") // It may have gone meanwhile.
		}
	}
}

// Remove removes the cgroups and all below them, once their processes are dead.
func (p Plan) Remove(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()

	var errs []error
	for _, h := range p.Groups {
		for _, dir := range slices.Backward(tree(h.Dir)) {
			if err := removeDir(ctx, dir); err != nil {
				errs = append(errs, fmt.Errorf("remove cgroup %s: %w", dir, err))
				break
			}
		}
	}
	return errors.Join(errs...)
}

// removeDir retries, because a cgroup stays busy just after its last exit.
func removeDir(ctx context.Context, dir string) error {
	for {
		err := unix.Rmdir(dir)
		if errors.Is(err, unix.ENOENT) {
			return nil
		}
		if !errors.Is(err, unix.EBUSY) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// tree lists a cgroup and those below it, parents first.
func tree(top string) []string {
	var dirs []string
	_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	return dirs
}

// inheritCpuset fills a new v1 cpuset, which accepts no process until it has CPUs and memory nodes.
func inheritCpuset(dir string) error {
	for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
		value, err := os.ReadFile(filepath.Join(filepath.Dir(dir), file))
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := write(dir, file, string(value)); err != nil {
			return err
		}
	}
	return nil
}

func move(dir string, pid int) error {
	if err := write(dir, "cgroup.procs", strconv.Itoa(pid)); err != nil {
		return fmt.Errorf("join the node's cgroup: %w", err)
	}
	return nil
}

func write(dir, file, value string) error {
	f, err := os.OpenFile(filepath.Join(dir, file), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}
