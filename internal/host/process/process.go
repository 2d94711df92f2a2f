//go:build linux

// Package process starts programs that outlive the agent, and finds them again.
//
// A process carries its name and a fingerprint of how it was started in its own
// environment. There is no PID file, so there is no instant at which a process
// runs unrecorded, and no stale PID to trust.
package process

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const marker = "THOLE_SERVICE="

// Spec is how to run a program.
type Spec struct {
	Name    string
	Program string
	Args    []string
	Env     []string
	User    int
	// Salt changes the fingerprint and nothing else.
	Salt string
}

// Fingerprint differs between specs that would run differently.
func (s Spec) Fingerprint() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %d %q", s.Program, s.Args, s.Env, s.User, s.Salt))
	return hex.EncodeToString(sum[:8])
}

// Process is a running program.
type Process struct {
	PID         int
	Fingerprint string

	handle *os.Process
	done   chan struct{}
	exit   string
}

// awaited has the IDs of the processes for whose end Start is waiting.
var awaited sync.Map

// Start runs a program in a session of its own, with its output in a file.
func Start(spec Spec, output *os.File) (*Process, error) {
	cmd := exec.Command(spec.Program, spec.Args...) // It must outlive every context of ours.
	cmd.Env = slices.Concat(spec.Env, []string{marker + spec.Name + ":" + spec.Fingerprint()})
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if spec.User != 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(spec.User), Gid: uint32(spec.User)}
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start %s: %w", spec.Name, err)
	}

	p := &Process{PID: cmd.Process.Pid, Fingerprint: spec.Fingerprint(), handle: cmd.Process, done: make(chan struct{})}
	awaited.Store(p.PID, true)
	go func() {
		defer close(p.done)
		defer awaited.Delete(p.PID)
		_ = cmd.Wait()
		p.exit = cmd.ProcessState.String()
	}()
	return p, nil
}

// Find returns the process that an earlier Start left running under a name and
// as a user, or nil.
func Find(name string, user int) (*Process, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, fmt.Errorf("look for a running %s: %w", name, err)
	}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if fingerprint, ok := identify(pid, name, user); ok {
			return adopt(pid, fingerprint)
		}
	}
	return nil, nil
}

// identify returns the fingerprint of process pid, if it is the named service. It
// rules out whatever can copy or inherit the marker: other users' processes,
// containers, the nodes of local clusters, and the service's own children.
func identify(pid int, name string, user int) (fingerprint string, ok bool) {
	dir := "/proc/" + strconv.Itoa(pid)
	if session, err := unix.Getsid(pid); err != nil || session != pid {
		return "", false
	}
	status, _ := os.ReadFile(dir + "/status")
	theirs, _ := os.Readlink(dir + "/ns/mnt")
	ours, _ := os.Readlink("/proc/self/ns/mnt")
	if theirs != ours || !bytes.Contains(status, fmt.Appendf(nil, "\nUid:\t%d\t", user)) || !bytes.HasPrefix(status, []byte("Name:\t"+name+"\n")) {
		return "", false
	}
	environ, _ := os.ReadFile(dir + "/environ")
	for variable := range strings.SplitSeq(string(environ), "\x00") {
		if fingerprint, ok := strings.CutPrefix(variable, marker+name+":"); ok {
			return fingerprint, true
		}
	}
	return "", false
}

func adopt(pid int, fingerprint string) (*Process, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	if errors.Is(err, unix.ESRCH) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("watch process %d: %w", pid, err)
	}
	handle, _ := os.FindProcess(pid) // It cannot fail on Linux.

	p := &Process{PID: pid, Fingerprint: fingerprint, handle: handle, done: make(chan struct{}), exit: "exit status unknown"}
	go func() {
		defer close(p.done)
		defer unix.Close(fd)
		for {
			if _, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, -1); !errors.Is(err, unix.EINTR) {
				// An agent that has executed a new program is still the parent, and nothing else reaps it.
				if _, own := awaited.Load(pid); !own {
					_ = unix.Waitid(unix.P_PIDFD, fd, nil, unix.WEXITED|unix.WNOHANG, nil)
				}
				return
			}
		}
	}()
	return p, nil
}

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exit says how the process ended, if it has.
func (p *Process) Exit() (string, bool) {
	select {
	case <-p.done:
		return p.exit, true
	default:
		return "", false
	}
}

// killTimeout is how long a killed process gets to exit. One that is blocked on a
// failed disk never does.
const killTimeout = 30 * time.Second

// Stop asks the process to end, and kills it after the grace period. It returns nil once
// the process is gone.
func (p *Process) Stop(grace time.Duration) error {
	for _, step := range []struct {
		signal syscall.Signal
		limit  time.Duration
	}{{syscall.SIGTERM, grace}, {syscall.SIGKILL, killTimeout}} {
		if err := p.handle.Signal(step.signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
			return fmt.Errorf("stop process %d: %w", p.PID, err)
		}
		select {
		case <-p.done:
			return nil
		case <-time.After(step.limit):
		}
	}
	return fmt.Errorf("stop process %d: it has not ended %s after it was killed", p.PID, killTimeout)
}
