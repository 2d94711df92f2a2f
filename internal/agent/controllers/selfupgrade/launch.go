package selfupgrade

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/release"
)

// TrialLimit is how long a new release has to pass its trial. That may include a start of the whole node.
const TrialLimit = 5 * time.Minute

// WatchdogCommand is the command of the thole program that runs Watchdog. Its argument is the agent's process ID.
const WatchdogCommand = "upgrade-watchdog"

// installedVariable tells a release that the installed program has executed it, and where that program is.
const installedVariable = "THOLE_INSTALLED_PROGRAM"

func ownInfo() releaseInfo { return releaseInfo{Version: release.Version(), StateFormat: store.Format} }

func programOf(dir, id string) string { return filepath.Join(dir, id, "bin", "thole") }

// Launch executes the release that is to run, and returns only if that is this program. It
// returns the installed program, through which the agent must restart. No other agent may be running.
func Launch() (installed string, err error) {
	if installed = os.Getenv(installedVariable); installed != "" {
		return installed, os.Unsetenv(installedVariable)
	}
	if installed, err = os.Executable(); err != nil || !files.Exists(paths.Releases) {
		return installed, err
	}
	disk, err := store.Open(paths.Releases)
	if err != nil {
		return "", err
	}
	return installed, launcher{disk: disk, startWatchdog: startWatchdog, execute: func(program string) error {
		err := syscall.Exec(program, append([]string{program}, os.Args[1:]...), append(os.Environ(), installedVariable+"="+installed))
		return fmt.Errorf("execute %s: %w", program, err)
	}}.launch()
}

type launcher struct {
	disk          *store.Store
	startWatchdog func() (pid int, err error)
	// execute returns only if it fails.
	execute func(program string) error
}

func (l launcher) launch() error {
	stored, err := recordEntry.Load(l.disk)
	if stored == nil {
		return err
	}
	stopWatchdog(stored.Trial)
	next := stored.atStart(ownInfo())
	for {
		next = l.commit(next)
		if next.toRun() == installedID {
			return nil
		}
		err := l.execute(programOf(l.disk.Path(""), next.toRun()))
		if err == nil {
			return nil
		}
		stopWatchdog(next.Trial)
		next = next.cannotRun(err)
	}
}

// commit saves a record, and returns the one to act on. A trial does not begin unless it is both
// watched and recorded, as nothing else would end it. Any other record that cannot be saved, as on
// a full disk, comes out the same at the next start.
func (l launcher) commit(next record) record {
	if next.Trial != nil {
		var err error
		if next.Trial.Watchdog, err = l.startWatchdog(); err == nil {
			err = recordEntry.Save(l.disk, next)
		}
		if err == nil {
			return next
		}
		stopWatchdog(next.Trial)
		next = next.failed(err.Error())
	}
	_ = recordEntry.Save(l.disk, next)
	return next
}

// startWatchdog starts a child, which stays one when this process executes another program.
func startWatchdog() (int, error) {
	watchdog := exec.Command("/proc/self/exe", WatchdogCommand, strconv.Itoa(os.Getpid()))
	if err := watchdog.Start(); err != nil {
		return 0, fmt.Errorf("start the trial's watchdog: %w", err)
	}
	return watchdog.Process.Pid, nil
}

// stopWatchdog ends the watchdog of a trial, which may be nil. The ID may have been given to
// another process since it was recorded, so only a child of this process is signalled.
func stopWatchdog(of *trial) {
	if of == nil || of.Watchdog <= 0 {
		return
	}
	if ended, err := unix.Wait4(of.Watchdog, nil, unix.WNOHANG, nil); ended == 0 && err == nil && unix.Kill(of.Watchdog, unix.SIGKILL) == nil {
		_, _ = unix.Wait4(of.Watchdog, nil, 0, nil)
	}
}

// Watchdog kills the agent on trial, unless it is itself ended within the limit or the agent is
// no longer its parent. The agent's supervisor then starts the installed program.
func Watchdog(ctx context.Context, agent int, limit time.Duration) error {
	for deadline, tick := time.After(limit), time.Tick(time.Second); os.Getppid() == agent; {
		select {
		case <-ctx.Done():
			return nil
		case <-tick:
		case <-deadline:
			if os.Getppid() == agent {
				return unix.Kill(agent, unix.SIGKILL)
			}
		}
	}
	return nil
}
