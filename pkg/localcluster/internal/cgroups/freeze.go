//go:build linux

package cgroups

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// freezer is the files of a cgroup that stop its processes, and say when all have stopped.
type freezer struct{ dir, control, freeze, thaw, status, frozen string }

func (p Plan) freezer() (freezer, error) {
	// On v2 a frozen process can still be killed, so that tree comes first.
	for _, f := range []freezer{
		{control: "cgroup.freeze", freeze: "1", thaw: "0", status: "cgroup.events", frozen: "frozen 1"},
		{control: "freezer.state", freeze: "FROZEN", thaw: "THAWED", status: "freezer.state", frozen: "FROZEN"},
	} {
		for _, h := range p.Groups {
			if _, err := os.Stat(filepath.Join(h.Dir, f.control)); err == nil {
				f.dir = h.Dir
				return f, nil
			}
		}
	}
	return freezer{}, errors.New("none of its cgroups has a freezer")
}

// Freeze stops all processes of the cgroups until thaw is called, or the caller dies.
func (p Plan) Freeze(ctx context.Context) (thaw func() error, err error) {
	f, err := p.freezer()
	if err != nil {
		return nil, err
	}
	// Another process does the thawing, once its input ends, so that a caller that is killed leaves nothing frozen.
	guard := exec.Command("/bin/sh", "-c", `read -r _; echo "$1" >"$2"`, "thaw", f.thaw, filepath.Join(f.dir, f.control))
	guard.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	input, err := guard.StdinPipe()
	if err == nil {
		err = guard.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start the process that thaws it: %w", err)
	}
	thaw = func() error { return errors.Join(input.Close(), guard.Wait()) }

	ctx, cancel := context.WithTimeoutCause(ctx, 20*time.Second, errors.New("a process has not stopped after 20 s"))
	defer cancel()
	for err == nil {
		// On v1, a freeze that met a new process must be asked for again.
		if err = write(f.dir, f.control, f.freeze); err != nil {
			break
		}
		if status, _ := os.ReadFile(filepath.Join(f.dir, f.status)); strings.Contains(string(status), f.frozen) {
			return thaw, nil
		}
		select {
		case <-ctx.Done():
			err = context.Cause(ctx)
		case <-time.After(5 * time.Millisecond):
		}
	}
	return nil, errors.Join(err, thaw())
}
