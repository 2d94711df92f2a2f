// Package command finds and runs the host's programs, such as ufw and systemctl.
//
// A program gets no shell and none of the caller's environment, and runs in the C locale
// so that its output can be parsed. The error of a failed run has what the program said.
package command

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"
)

const (
	// runTimeout is longer than the 5 minutes that systemd allows the agent to start, so that
	// systemctl reports that failure itself.
	runTimeout = 6 * time.Minute
	// queryTimeout ends a program that ignores its flag and starts serving.
	queryTimeout = time.Minute
)

// Run returns what a program prints, trimmed, even if it fails. The caller cannot cancel
// it, because a program that is interrupted may leave half a change.
func Run(name string, args ...string) (string, error) { return RunWithInput("", name, args...) }

// RunWithInput is Run with a standard input.
func RunWithInput(input, name string, args ...string) (string, error) {
	path, err := Find(name)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(context.Background(), runTimeout)
	defer cancel()
	stdout, _, err := invocation{name: name, path: path, args: args, input: input}.run(ctx)
	return stdout, err
}

// RunContext is like Run, but the program is killed when ctx or this process ends. So it
// cannot make a change after the clean-up for a killed caller has looked for that change.
func RunContext(ctx context.Context, name string, args ...string) (string, error) {
	path, err := Find(name)
	if err != nil {
		return "", err
	}
	// The kernel kills the program when the forking thread ends, so keep that thread alive.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	stdout, _, err := invocation{name: name, path: path, args: args, attributes: dieWithParent()}.run(ctx)
	return stdout, err
}

// RunSelf runs this very program once more, even if its file has been replaced, and with the same
// environment. Like RunContext's, it is killed when ctx or this process ends.
func RunSelf(ctx context.Context, input string, args ...string) (string, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	stdout, _, err := invocation{name: "thole", path: "/proc/self/exe", args: args, input: input, env: os.Environ(), attributes: dieWithParent()}.run(ctx)
	return stdout, err
}

// Query returns the answer of the program at path to a flag such as --version. That is its
// standard output or, if there is none, its standard error, where CNI plugins answer.
func Query(ctx context.Context, path string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	stdout, stderr, err := invocation{name: path, path: path, args: args}.run(ctx)
	return cmp.Or(stdout, stderr), err
}

// invocation is one run of the program at path. Errors call the program by name.
type invocation struct {
	name, path string
	args, env  []string
	input      string
	attributes *syscall.SysProcAttr
}

func (i invocation) run(ctx context.Context) (stdout, stderr string, err error) {
	var outBuffer, errBuffer strings.Builder
	cmd := exec.CommandContext(ctx, i.path, i.args...)
	cmd.Env, cmd.SysProcAttr = append(i.env, "PATH="+SystemPath, "LC_ALL=C"), i.attributes
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(i.input), &outBuffer, &errBuffer
	err = cmd.Run()

	stdout, stderr = strings.TrimSpace(outBuffer.String()), strings.TrimSpace(errBuffer.String())
	if err == nil {
		return stdout, stderr, nil
	}
	err = fmt.Errorf("run %s %s: %w", i.name, strings.Join(i.args, " "), cmp.Or(ctx.Err(), err))
	if said := cmp.Or(stderr, stdout); said != "" {
		err = fmt.Errorf("%w: %s", err, said)
	}
	return stdout, stderr, err
}

// Line returns a command as it is typed into a shell.
func Line(words ...string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_=+.,:/@"
	quoted := make([]string, len(words))
	for i, word := range words {
		if quoted[i] = word; word == "" || strings.Trim(word, plain) != "" {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
