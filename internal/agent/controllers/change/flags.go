package change

import (
	"bytes"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/tholepin/thole/internal/host/logfile"
)

const flagCheckTimeout = 30 * time.Second

// checkFlags runs a command with --version before its flags. Every program that
// Thole runs then parses the flags, and exits. It returns the program's own message
// if it refuses them, or an error if it was killed and so gave no answer.
func checkFlags(cmd *exec.Cmd) (string, error) {
	var output bytes.Buffer
	cmd.Args = slices.Insert(slices.Clone(cmd.Args), 1, "--version")
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &output, &output, time.Second
	if err := cmd.Start(); err != nil {
		return fmt.Sprintf("it does not start: %v", err), nil
	}
	defer time.AfterFunc(flagCheckTimeout, func() { _ = cmd.Process.Kill() }).Stop()

	switch err := cmd.Wait(); {
	case err == nil:
		return "", nil
	case !cmd.ProcessState.Exited():
		return "", fmt.Errorf("run %s --version: %w", cmd.Args[0], err)
	default:
		return logfile.CauseIn(strings.Split(strings.TrimSpace(output.String()), "\n")), nil
	}
}
