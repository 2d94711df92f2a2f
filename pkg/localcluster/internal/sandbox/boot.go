//go:build linux

package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// Pending is a PID 1 in new namespaces that waits for its Spec.
type Pending struct {
	Process Process
	control *os.File
}

// Spawn starts a node's PID 1. The caller records it, gives it its cgroups and
// its link, and calls Boot. It must call Close in any case.
func Spawn(binary, dir string) (*Pending, error) {
	console, err := openConsole(dir)
	if err != nil {
		return nil, err
	}
	defer console.Close()
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()

	cmd := exec.Command(binary, Command, stageSetUp)
	cmd.Dir, cmd.Env = "/", environment
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = console, console, []*os.File{theirs}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Setsid:     true,
		Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC,
	}
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(fmt.Errorf("start a process in new namespaces: %w", err), ours.Close())
	}
	process, err := Identify(cmd.Process.Pid)
	go func() { _ = cmd.Wait() }() // Reap it, or a long-lived caller would accumulate zombies.
	if err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	return &Pending{Process: process, control: ours}, nil
}

// Boot has the node set itself up, and returns when its program is about to start.
func (p *Pending) Boot(ctx context.Context, spec Spec) error {
	defer context.AfterFunc(ctx, p.Close)()

	err := json.NewEncoder(p.control).Encode(spec)
	answer, readErr := io.ReadAll(p.control)
	switch {
	case string(answer) == readyMessage:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case len(answer) > 0:
		return errors.New(string(answer))
	}
	return errors.Join(errors.New("its PID 1 ended without an answer"), err, readErr)
}

// Close closes the control socket. A node that has not booted then exits.
func (p *Pending) Close() { _ = p.control.Close() }

func openConsole(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	// A pod may have put a link there, which must not lead to a file of the host.
	disk, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer disk.Close()
	path := filepath.Join(".", ConsoleLog)
	if err := disk.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	return disk.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
}

// socketPair returns our end non-blocking, so that Close interrupts a read.
func socketPair() (ours, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		err = unix.SetNonblock(fds[0], true)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("make a socket pair: %w", err)
	}
	return os.NewFile(uintptr(fds[0]), "control"), os.NewFile(uintptr(fds[1]), "control"), nil
}
