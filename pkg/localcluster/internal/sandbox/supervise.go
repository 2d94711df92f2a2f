//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// shutdownGrace is how long processes have between SIGTERM and SIGKILL.
	shutdownGrace = 10 * time.Second
	// steadyAfter is how long the program must run for its count of exits to be reset.
	steadyAfter = 5 * time.Second
	// crashLimit is how many quick exits in a row count as crashing.
	crashLimit = 4
)

// restartDelay returns the pause after that many quick exits in a row.
func restartDelay(exits int) time.Duration {
	if exits <= 1 {
		return 0
	}
	return min(100*time.Millisecond<<min(exits-2, 5), 3*time.Second)
}

// supervisor is a node's PID 1.
type supervisor struct {
	program []string
	output  *os.File
	log     *log.Logger

	child int // Zero between runs.
	// exits counts quick exits in a row, and crashes those that no signal caused.
	exits, crashes  int
	restart, steady <-chan time.Time
}

// supervise keeps the program running and reaps orphans, until told to stop.
func supervise(program []string) error {
	children, stop := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(children, unix.SIGCHLD)
	signal.Notify(stop, unix.SIGTERM, unix.SIGINT)
	// Unhandled, these would end a Go program, and with it the whole node.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGQUIT)

	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	go func() { _, _ = io.Copy(console{file: os.Stderr, limit: consoleLimit}, r) }()
	s := &supervisor{program: program, output: w, log: log.New(w, "init: ", log.LstdFlags|log.LUTC|log.Lmsgprefix)}

	_, err = controlSocket().WriteString(readyMessage)
	if err := errors.Join(err, controlSocket().Close()); err != nil {
		return err
	}

	s.start()
	for {
		select {
		case <-children:
			s.reap()
		case <-s.restart:
			s.start()
		case <-s.steady:
			s.exits, s.crashes = 0, 0
			_ = os.Remove(crashMarker)
		case <-stop:
			s.shutDown()
			return nil
		}
	}
}

func (s *supervisor) start() {
	pid, err := syscall.ForkExec(s.program[0], s.program, &syscall.ProcAttr{
		Env:   environment,
		Files: []uintptr{os.Stdin.Fd(), s.output.Fd(), s.output.Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		s.ended(fmt.Sprintf("did not start: %v", err), true)
		return
	}
	s.child, s.steady = pid, time.After(steadyAfter)
}

// reap collects every process that has ended.
func (s *supervisor) reap() {
	for {
		var status unix.WaitStatus
		pid, _ := unix.Wait4(-1, &status, unix.WNOHANG, nil)
		switch {
		case pid <= 0:
			return
		case pid != s.child:
		case status.Signaled():
			s.ended("was ended by "+unix.SignalName(status.Signal()), false)
		default:
			s.ended(fmt.Sprintf("exited with status %d", status.ExitStatus()), status.ExitStatus() != 0)
		}
	}
}

func (s *supervisor) ended(how string, crashed bool) {
	s.exits++
	if crashed {
		s.crashes++
	}
	if s.crashes >= crashLimit {
		_ = os.WriteFile(crashMarker, nil, 0o644) // Without it, callers merely wait longer.
	}
	delay := restartDelay(s.exits)
	s.log.Printf("%s %s; starting it again in %s", s.program[0], how, delay)
	s.child, s.steady, s.restart = 0, nil, time.After(delay)
}

// shutDown asks every process to end. The kernel kills the rest when PID 1 exits.
func (s *supervisor) shutDown() {
	s.log.Print("shutting down")
	s.child = 0
	_ = unix.Kill(-1, unix.SIGTERM)
	// Signal 0 also finds processes that were entered from outside, and are no children.
	for end := time.Now().Add(shutdownGrace); time.Now().Before(end) && unix.Kill(-1, 0) == nil; {
		time.Sleep(20 * time.Millisecond)
		s.reap()
	}
}
