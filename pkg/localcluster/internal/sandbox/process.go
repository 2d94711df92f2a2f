//go:build linux

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// ErrStopped says that a node's PID 1 is not running.
var ErrStopped = errors.New("the node is stopped")

// Process identifies a node's PID 1 on the host, even after its number is reused.
type Process struct {
	PID   int    `json:"pid"`
	Start string `json:"start"`
	Boot  string `json:"boot"`
}

// BootID identifies this boot of the host.
var BootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
})

// Identify returns the identity of a process that runs.
func Identify(pid int) (Process, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return Process{}, err
	}
	// The start time is field 22. Field 2 is the name, which may contain anything.
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if len(fields) < 20 {
		return Process{}, fmt.Errorf("read the start time of process %d: too few fields", pid)
	}
	return Process{PID: pid, Start: fields[19], Boot: BootID()}, nil
}

// open returns a pidfd of the process, or ErrStopped.
func (p Process) open() (int, error) {
	if now, err := Identify(p.PID); err != nil || now != p {
		return -1, ErrStopped
	}
	fd, err := unix.PidfdOpen(p.PID, 0)
	if errors.Is(err, unix.ESRCH) {
		return -1, ErrStopped
	}
	if err != nil {
		return -1, fmt.Errorf("open process %d: %w", p.PID, err)
	}
	// Only a check after the open proves which process the descriptor names.
	if now, err := Identify(p.PID); err != nil || now != p || exited(fd, 0) {
		_ = unix.Close(fd)
		return -1, ErrStopped
	}
	return fd, nil
}

func exited(pidfd int, wait time.Duration) bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, int(wait.Milliseconds()))
	return n > 0
}

// Running reports whether the node is up. It needs no privilege.
func (p Process) Running() bool {
	fd, err := p.open()
	if err == nil {
		_ = unix.Close(fd)
	}
	return err == nil
}

// Path returns the host's path to a file in the running node.
func (p Process) Path(inside string) string { return fmt.Sprintf("/proc/%d/root%s", p.PID, inside) }

// Crashing reports whether the node's program keeps exiting by itself.
func (p Process) Crashing() bool {
	_, err := os.Stat(p.Path(crashMarker))
	return err == nil
}

// Stop ends every process of the node, and waits until they have gone. With
// kill they get no notice. thaw is called for as long as SIGKILL has no effect.
func (p Process) Stop(ctx context.Context, kill bool, thaw func()) error {
	fd, err := p.open()
	if errors.Is(err, ErrStopped) {
		return nil
	}
	if err != nil {
		return err
	}
	defer unix.Close(fd)

	if !kill && signalAndWait(ctx, fd, unix.SIGTERM, shutdownGrace+2*time.Second, func() {}) == nil {
		return nil
	}
	if err := signalAndWait(ctx, fd, unix.SIGKILL, time.Minute, thaw); err != nil {
		return fmt.Errorf("kill process %d: %w", p.PID, err)
	}
	return nil
}

func signalAndWait(ctx context.Context, pidfd int, signal unix.Signal, limit time.Duration, onWait func()) error {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("still running after %s", limit))
	defer cancel()

	if err := unix.PidfdSendSignal(pidfd, signal, nil, 0); err != nil && !errors.Is(err, unix.ESRCH) {
		return err
	}
	for !exited(pidfd, 100*time.Millisecond) {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		onWait()
	}
	return nil
}
