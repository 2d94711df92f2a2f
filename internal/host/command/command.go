//go:build linux

// Package command runs the host's own tools, such as ufw and systemctl.
//
// A tool gets no shell and none of the caller's environment, and runs in the C locale
// so that its output can be parsed.
package command

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/tholepin/thole/internal/host/probe"
)

// timeout is longer than the 5 minutes that systemd allows the agent to start, so that
// systemctl reports that failure itself.
const timeout = 6 * time.Minute

// Exists reports whether the host has a tool.
func Exists(name string) bool {
	_, err := probe.Program(name)
	return err == nil
}

// Run returns what a tool prints, trimmed, even if it fails.
func Run(name string, args ...string) (string, error) { return RunWithInput("", name, args...) }

// RunWithInput is Run with a standard input.
func RunWithInput(input, name string, args ...string) (string, error) {
	program, err := probe.Program(name)
	if err != nil {
		return "", err
	}
	// A tool that is interrupted may leave half a change, so no caller can cancel it.
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()

	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.Stdin, cmd.Stderr = []string{"PATH=" + probe.SystemPath, "LC_ALL=C"}, strings.NewReader(input), &stderr
	printed, err := cmd.Output()
	output := strings.TrimSpace(string(printed))
	if err != nil {
		err = fmt.Errorf("run %s %s: %w: %s", name, strings.Join(args, " "), err, cmp.Or(strings.TrimSpace(stderr.String()), output))
	}
	return output, err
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
