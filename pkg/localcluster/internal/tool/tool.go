//go:build linux

// Package tool runs the host's programs, such as nft and iptables.
//
// A program never outlives its caller: otherwise it could add a rule after the
// destroy that follows a killed create had looked for it.
package tool

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
)

// Find returns the path of a program. It also looks in the sbin folders, which
// many users' PATH lacks.
func Find(name string) (path string, ok bool) {
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, true
		}
	}
	return "", false
}

// Run runs a program with the given standard input and returns its output.
func Run(ctx context.Context, input, name string, args ...string) (string, error) {
	path, ok := Find(name)
	if !ok {
		return "", fmt.Errorf("run %s: not on PATH; install it", name)
	}

	// The kernel sends Pdeathsig when the forking thread ends, so keep that thread alive.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("run %s %s: %w: %s", name, strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), nil
}
