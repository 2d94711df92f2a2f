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

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

// slice is outside every login session, so nodes outlive a logout.
const slice = "system.slice"

// scopeProperties describe a delegated scope around a process. systemd removes the scope
// when its last process ends.
func scopeProperties(pid int, limits Limits) []systemd.Property {
	properties := []systemd.Property{
		systemd.PropPids(uint32(pid)),
		systemd.PropSlice(slice),
		{Name: "Delegate", Value: dbus.MakeVariant(true)},
		{Name: "TasksMax", Value: dbus.MakeVariant(uint64(math.MaxUint64))},
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
	}
	// systemd would undo limits that were written to the cgroup's files.
	if len(limits.CPUs) > 0 {
		mask := make([]byte, slices.Max(limits.CPUs)/8+1)
		for _, cpu := range limits.CPUs {
			mask[cpu/8] |= 1 << (cpu % 8)
		}
		properties = append(properties, systemd.Property{Name: "AllowedCPUs", Value: dbus.MakeVariant(mask)})
	}
	if limits.Memory > 0 {
		properties = append(properties, systemd.Property{Name: "MemoryMax", Value: dbus.MakeVariant(uint64(limits.Memory))})
	}
	return properties
}

// requestScope returns once systemd has queued the job that makes the scope.
func requestScope(ctx context.Context, scope string, pid int, limits Limits) error {
	conn, err := systemd.NewSystemConnectionContext(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.StartTransientUnitContext(ctx, scope, "fail", scopeProperties(pid, limits), nil)
	return err
}

// startScope returns once systemd has moved the process into dir.
func startScope(ctx context.Context, scope, dir string, pid int, limits Limits) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()

	if err := requestScope(ctx, scope, pid, limits); err != nil {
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
