//go:build linux

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Streams are a command's standard streams. A nil one is the null device.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
}

// Exec runs a command in the node and returns its exit status, as a shell would
// give it. join is called with the host's id of the process before it runs.
func (p Process) Exec(ctx context.Context, args []string, streams Streams, join func(pid int) error) (int, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return 0, err
	}
	defer ours.Close()

	// The node's own copy of the binary is there even if the host's has gone.
	cmd := exec.CommandContext(ctx, "/proc/1/exe", append([]string{Command, stageEnter}, args...)...)
	cmd.Dir, cmd.Env = "/", slices.Clone(environment)
	if term, ok := os.LookupEnv("TERM"); ok {
		cmd.Env = append(cmd.Env, "TERM="+term)
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = streams.In, streams.Out, streams.Err, []*os.File{theirs}
	cmd.Cancel = func() error { return cmd.Process.Signal(unix.SIGTERM) }
	cmd.WaitDelay = 2 * time.Second

	err = p.Inside([]string{"net", "uts", "ipc", "pid", "mnt"}, cmd.Start)
	_ = theirs.Close()
	if err != nil {
		return 0, err
	}
	if err = join(cmd.Process.Pid); err == nil {
		_, err = ours.Write([]byte{0})
	}
	_ = ours.Close()
	waitErr := cmd.Wait()

	_, failed := errors.AsType[*exec.ExitError](waitErr)
	switch {
	case err != nil:
		return 0, err
	case waitErr != nil && ctx.Err() != nil:
		return 0, context.Cause(ctx)
	case waitErr != nil && !failed && !errors.Is(waitErr, exec.ErrWaitDelay):
		return 0, waitErr
	}
	if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return cmd.ProcessState.ExitCode(), nil
}

// Inside calls f on a thread that has entered those of the node's namespaces.
func (p Process) Inside(kinds []string, f func() error) error {
	var namespaces []*os.File
	for _, kind := range kinds {
		ns, err := os.Open(fmt.Sprintf("/proc/%d/ns/%s", p.PID, kind))
		if errors.Is(err, fs.ErrNotExist) {
			return ErrStopped
		}
		if err != nil {
			return err
		}
		defer ns.Close()
		namespaces = append(namespaces, ns)
	}
	if !p.Running() {
		return ErrStopped // Those were some other process's namespaces.
	}
	return onThrowawayThread(func() error {
		// A thread that shares its root with others may not change mount namespace.
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return fmt.Errorf("unshare the working directory: %w", err)
		}
		for _, ns := range namespaces {
			if err := unix.Setns(int(ns.Fd()), 0); err != nil {
				return fmt.Errorf("enter %s: %w", ns.Name(), err)
			}
		}
		return f()
	})
}

// onThrowawayThread calls f on a thread that ends with it.
func onThrowawayThread(f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			result <- f()
			return
		}
		// The main thread never ends, and /proc/self shows its namespaces. Keep it locked
		// here, so that the next goroutine gets another thread.
		defer runtime.UnlockOSThread()
		result <- onThrowawayThread(f)
	}()
	return <-result
}

// enter is the last stage of Exec. The cgroup namespace comes after the cgroups,
// since a process inside it cannot be moved in from outside.
func enter(args []string) int {
	if _, err := controlSocket().Read(make([]byte, 1)); err != nil {
		return 126 // The caller gave up, and says why.
	}
	_ = controlSocket().Close()

	err := execInCgroupNamespace(args)
	fmt.Fprintln(os.Stderr, "thole:", err)
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return 127
	}
	return 126
}

func execInCgroupNamespace(args []string) error {
	ns, err := unix.Open("/proc/1/ns/cgroup", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		err = unix.Setns(ns, unix.CLONE_NEWCGROUP)
	}
	if err != nil {
		return fmt.Errorf("enter the cgroup namespace: %w", err)
	}
	path, err := exec.LookPath(args[0])
	if err != nil {
		return err
	}
	return fmt.Errorf("run %s: %w", path, unix.Exec(path, args, os.Environ()))
}
