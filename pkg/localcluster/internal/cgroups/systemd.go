//go:build linux

package cgroups

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tholepin/thole/pkg/localcluster/internal/tool"
)

// slice is outside every login session, so nodes outlive a logout.
const slice = "system.slice"

// scopeCall returns busctl's arguments to start a delegated scope around a
// process. systemd removes the scope when its last process ends.
func scopeCall(scope string, pid int) []string {
	properties := [][]string{
		{"PIDs", "au", "1", strconv.Itoa(pid)},
		{"Slice", "s", slice},
		{"Delegate", "b", "true"},
		{"TasksMax", "t", strconv.FormatUint(math.MaxUint64, 10)},
		{"CollectMode", "s", "inactive-or-failed"},
	}
	return slices.Concat(
		[]string{"call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"},
		[]string{"StartTransientUnit", "ssa(sv)a(sa(sv))", scope, "fail", strconv.Itoa(len(properties))},
		slices.Concat(properties...),
		[]string{"0"},
	)
}

// startScope returns once systemd has moved the process into dir.
func startScope(ctx context.Context, scope, dir string, pid int) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()

	if _, err := tool.Run(ctx, "", "busctl", scopeCall(scope, pid)...); err != nil {
		return fmt.Errorf("ask systemd for %s: %w; to do without systemd, set %s", scope, err, ParentVariable)
	}
	for {
		procs, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
		if slices.Contains(strings.Fields(string(procs)), strconv.Itoa(pid)) {
			break
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for systemd to make %s: %w", dir, context.Cause(ctx))
		case <-time.After(10 * time.Millisecond):
		}
	}
	controllers, err := os.ReadFile(filepath.Join(dir, "cgroup.controllers"))
	if err != nil {
		return err
	}
	if lacking := missing(strings.Fields(string(controllers))); lacking != "" {
		return fmt.Errorf("use %s: systemd did not delegate the controllers %s; check that the kernel enables them", scope, lacking)
	}
	return nil
}
