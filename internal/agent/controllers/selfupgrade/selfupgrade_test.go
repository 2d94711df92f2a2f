package selfupgrade

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/release"
	"github.com/tholepin/thole/internal/resources"
)

type fakeChecks struct{ fault atomic.Pointer[string] }

func (*fakeChecks) Passing(context.Context, bool) []string { return []string{"it works"} }

func (c *fakeChecks) FirstFault(_ context.Context, ids []string) string {
	if fault := c.fault.Load(); fault != nil {
		return ids[0] + ": " + *fault
	}
	return ""
}

// host runs one agent after another on the same folder, as a supervisor does.
type host struct {
	*testing.T
	dir    string
	checks fakeChecks
	// executeErr is what executing a release gives.
	executeErr error

	agent     *Upgrader
	env       *reconciletest.Env
	stop      func()
	restarted chan struct{}
}

func newHost(t *testing.T) *host {
	h := &host{T: t, dir: filepath.Join(t.TempDir(), "releases"), stop: func() {}}
	h.start()
	return h
}

// unpack takes the text of the program's answer as the image's name.
func unpack(_ context.Context, image, dir string) error {
	program := filepath.Join(dir, "bin", "thole")
	return errors.Join(os.MkdirAll(filepath.Dir(program), 0o755), os.WriteFile(program, []byte("#!/bin/sh\necho '"+image+"'"), 0o755))
}

func imageOf(version string) string {
	return fmt.Sprintf(`{"version": %q, "stateFormat": %d}`, version, store.Format)
}

// start kills the agent, and starts the installed program.
func (h *host) start() {
	h.stop()
	disk, err := store.Open(h.dir)
	require.NoError(h, err)
	program := "/usr/bin/thole"
	require.NoError(h, launcher{disk: disk, startWatchdog: func() (int, error) { return 0, nil }, execute: func(path string) error {
		if h.executeErr == nil {
			program = path
		}
		return h.executeErr
	}}.launch())

	restarted := make(chan struct{})
	h.env, h.restarted = reconciletest.New(h.T), restarted
	resources.PutService(h.env, "apid", resources.ServiceStatus{}.With(resources.Running, "", time.Now()).WithHealth(nil, time.Now()))
	h.agent = &Upgrader{Dir: h.dir, Checks: &h.checks, Unpack: unpack, Restart: func() { close(restarted) }}
	require.NoError(h, h.agent.Seed(h.Context(), h.env.State, program))
	h.stop = h.env.Start(h.agent.Controller(Timing{Poll: time.Millisecond}))
}

func (h *host) status() resources.ReleaseStatus { return *resources.Release.Get(h.env) }

// restart starts the next agent once this one has asked for it.
func (h *host) restart() {
	<-h.restarted
	h.start()
}

func (h *host) upgrade(version string) (actor string) {
	actor, err := h.agent.Upgrade(h.Context(), imageOf(version), false)
	require.NoError(h, err)
	h.restart()
	return actor
}

func (h *host) awaitPass(running, previous string) {
	h.env.Eventually(func(t *assert.CollectT) {
		status := h.status()
		assert.Equal(t, []string{running, previous, "", ""}, []string{status.Running, status.Previous, status.Next, status.Failure})
	})
}

func (h *host) awaitFolders(count int) {
	h.env.Eventually(func(t *assert.CollectT) {
		found, _ := filepath.Glob(filepath.Join(h.dir, "*", "bin"))
		assert.Len(t, found, count)
	})
}

func TestAReleaseThatPassesStaysAndCanBeRolledBack(t *testing.T) {
	h := newHost(t)
	require.ErrorContains(t, h.agent.Rollback(t.Context()), "there is no earlier release")
	h.upgrade("v1.0.0")
	h.awaitPass("v1.0.0", release.Version())
	for _, version := range []string{"v2.0.0", "v3.0.0"} {
		previous := h.status().Running
		h.upgrade(version)
		h.awaitPass(version, previous)
	}
	h.start()
	h.awaitPass("v3.0.0", "v2.0.0")
	h.awaitFolders(2)

	require.NoError(t, h.agent.Rollback(t.Context()))
	h.restart()
	h.awaitPass("v2.0.0", "v3.0.0")
}

func TestTheEarlierReleaseReturns(t *testing.T) {
	for want, end := range map[string]func(*host){
		"it works: no": (*host).start,
		"a rollback was asked for": func(h *host) {
			require.NoError(h, h.agent.Rollback(h.Context()))
			h.restart()
		},
	} {
		h := newHost(t)
		h.checks.fault.Store(new("no"))
		actor := h.upgrade("v1.0.0")
		h.env.Eventually(func(t *assert.CollectT) { assert.Equal(t, "it works: no", h.status().Fault) })
		_, err := h.agent.Upgrade(t.Context(), imageOf("v2.0.0"), false)
		require.ErrorContains(t, err, "has not ended")

		end(h)
		assert.Equal(t, release.Version(), h.status().Running)
		assert.Regexp(t, "^Thole v1.0.0 did not pass its trial.*"+want, h.status().Failure)
		assert.Equal(t, actor, h.status().FailedActor)
		h.awaitFolders(0)
		// A client that waits for a later reboot must not get the failure.
		h.start()
		assert.Empty(t, h.status().FailedActor)
	}
}

func TestAReleaseThatCannotBeExecutedIsGivenUp(t *testing.T) {
	h := newHost(t)
	h.upgrade("v1.0.0")
	h.awaitPass("v1.0.0", release.Version())
	h.executeErr = syscall.ENOENT
	h.upgrade("v2.0.0")
	assert.Equal(t, release.Version(), h.status().Running)
	assert.Contains(t, h.status().Failure, "runs in place of v1.0.0: no such file")
}

func TestAnUpgradeAtRebootWaitsForTheNextStart(t *testing.T) {
	h := newHost(t)
	_, err := h.agent.Upgrade(t.Context(), imageOf("v1.0.0"), true)
	require.NoError(t, err)
	assert.Equal(t, "v1.0.0", h.status().Next)
	assert.False(t, resources.Release.Get(h.env).Upgrading())
	h.start()
	h.awaitPass("v1.0.0", release.Version())
}

func TestWhatIsNoReleaseIsRefusedAndRemoved(t *testing.T) {
	h := newHost(t)
	for image, want := range map[string]string{
		"BusyBox": "not a release of Thole", `{"version": "v0.1.0"}`: "not a release of Thole", "'; exit 1; '": "does not run on this host",
		`{"version": "v0.1.0", "stateFormat": -1}`: "reads only up to -1",
	} {
		_, err := h.agent.Upgrade(t.Context(), image, false)
		assert.ErrorContains(t, err, want)
	}
	h.awaitFolders(0)
}

func TestANewPackageRunsUnlessItIsOlder(t *testing.T) {
	upgraded := newRecord(releaseInfo{"v1.0.0", 1}).trying(releaseInfo{"v1.2.0", 1}, trial{Release: "a"}).passed()
	for installed, want := range map[releaseInfo]string{
		{"v1.0.0", 1}: "a", {"v1.0.1", 1}: "a", {"v1.2.0", 1}: installedID, {"v1.3.0", 1}: installedID, {"abcdef0", 1}: installedID, {"abcdef0", 0}: "a",
	} {
		started := upgraded.atStart(installed)
		assert.Equal(t, want, started.toRun(), installed)
		assert.NoError(t, started.Validate())
	}
}

// The test's own program is the watchdog, and a shell the agent that has hung.
func TestTheWatchdogKillsOnlyItsParent(t *testing.T) {
	const variable = "WATCHED_PID"
	if pid, err := strconv.Atoi(os.Getenv(variable)); err == nil {
		require.NoError(t, Watchdog(t.Context(), pid, time.Millisecond))
		return
	}
	agent := func(watched string) error {
		return exec.Command("sh", "-c", variable+"="+watched+` "$0" -test.run "$1"; true`, os.Args[0], t.Name()).Run()
	}
	assert.EqualError(t, agent("$$"), "signal: killed")
	assert.NoError(t, agent(strconv.Itoa(os.Getpid())))
}
