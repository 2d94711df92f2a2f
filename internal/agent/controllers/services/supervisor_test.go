package services

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/host/process"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/resources"
)

// script is a service that crashes on --crash, exits with no output on --quit, and otherwise writes
// its PID and flags to a file.
const script = `#!/bin/sh
case "$*" in
*--quit*) exit 1 ;;
*--crash*) echo "Error: it cannot work"; exit 1 ;;
esac
echo "$$ $*" >"${0%/*}/up"
read -r _ <"${0%/*}/never"
`

type fixture struct {
	*reconciletest.Env
	t       *testing.T
	id, dir string
	disk    *store.Store
	stop    func()
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, id: fmt.Sprint("svc", os.Getpid()), dir: t.TempDir()}
	require.NoError(t, os.WriteFile(filepath.Join(f.dir, f.id), []byte(script), 0o755))
	require.NoError(t, syscall.Mkfifo(f.dir+"/never", 0o600))
	var err error
	f.disk, err = store.Open(f.dir + "/state")
	require.NoError(t, err)
	t.Cleanup(func() {
		if left, _ := process.Find(f.id, os.Getuid()); left != nil {
			assert.NoError(t, left.Stop(0))
		}
	})
	f.restartAgent()
	return f
}

// restartAgent keeps only what is on disk, and the process.
func (f *fixture) restartAgent() {
	if f.stop != nil {
		f.stop()
	}
	f.Env = reconciletest.New(f.t)
	f.stop = f.Start(Controller(f.disk, Service{ID: f.id, User: os.Getuid(), Log: f.dir + "/log", Probe: func(context.Context) error {
		if running, _ := process.Find(f.id, os.Getuid()); running == nil || !strings.HasPrefix(f.up(), fmt.Sprint(running.PID, " ")) {
			return errors.New("not up")
		}
		return nil
	}}))
}

func (f *fixture) up() string {
	text, _ := os.ReadFile(f.dir + "/up")
	return strings.TrimSpace(string(text))
}

func (f *fixture) want(flag string) {
	resources.ServiceSpecs.ID(f.id).Put(f, resources.ServiceSpec{
		Want: resources.Run, Program: filepath.Join(f.dir, f.id), Args: []string{flag}, Files: map[string]string{f.dir + "/conf/file": flag},
	})
}

// expect waits until the service is healthy with a flag, and returns its PID and flags.
func (f *fixture) expect(flag, diagnostic string) string {
	f.t.Helper()
	f.Eventually(func(t *assert.CollectT) {
		var messages string
		for _, item := range resources.Diagnostics.List(f) {
			messages += item.Spec.Message
		}
		assert.Regexp(t, "^"+diagnostic+"$", messages)
		assert.True(t, resources.ServiceStatuses.ID(f.id).Get(f).IsHealthy())
		assert.True(t, strings.HasSuffix(f.up(), " "+flag), f.up())
	})
	file, err := os.ReadFile(f.dir + "/conf/file")
	require.NoError(f.t, err)
	assert.Equal(f.t, flag, string(file))
	return f.up()
}

func TestProcessOutlivesTheAgent(t *testing.T) {
	f := newFixture(t)
	f.want("--a")
	first := f.expect("--a", "")

	f.restartAgent()
	assert.Equal(t, first, f.expect("--a", ""), "with no spec it is left alone")
	f.want("--a")
	f.Eventually(func(t *assert.CollectT) { assert.NotEmpty(t, resources.ServiceStatuses.ID(f.id).Get(f).Programs) })
	assert.Equal(t, first, f.up())

	adopted, err := process.Find(f.id, os.Getuid())
	require.NoError(t, err)
	require.NoError(t, adopted.Stop(0))
	f.Eventually(func(t *assert.CollectT) { assert.NotEqual(t, first, f.up()) })

	f.want("--b")
	f.expect("--b", "")
	resources.ServiceSpecs.ID(f.id).Put(f, resources.ServiceSpec{Want: resources.Absent})
	f.Eventually(func(t *assert.CollectT) { assert.Nil(t, resources.ServiceStatuses.ID(f.id).Get(f)) })
	left, err := process.Find(f.id, os.Getuid())
	require.NoError(t, err)
	assert.Nil(t, left)
}

func TestCrashIsQuotedFromItsOwnRun(t *testing.T) {
	f := newFixture(t)
	for _, test := range []struct{ flag, cause string }{{"--crash", "Error: it cannot work"}, {"--quit", "its log is empty"}} {
		f.want(test.flag)
		f.Eventually(func(t *assert.CollectT) {
			status := resources.ServiceStatuses.ID(f.id).Get(f)
			require.NotNil(t, status)
			require.NotNil(t, status.Crash)
			assert.Equal(t, f.id+" ended (exit status 1): "+test.cause, status.Crash.Cause)
			assert.NotNil(t, resources.Diagnostics.ID(f.id+"-crashed").Get(f))
		})
	}
	f.want("--a")
	f.expect("--a", "")
	assert.Nil(t, resources.ServiceStatuses.ID(f.id).Get(f).Crash)
}

func TestSpecThatTheFirstReleaseRolledBackToKeepsRunning(t *testing.T) {
	f := newFixture(t)
	good := fmt.Sprintf(`{"good": {"id": "1", "spec": {"Want": "run", "Program": %q, "Args": ["--a"], "Files": {%q: "--a"}}}, "rejection": {"id": "2"}}`,
		filepath.Join(f.dir, f.id), f.dir+"/conf/file")
	require.NoError(t, f.disk.Write("rollout-"+f.id+".json", []byte(good)))
	resources.LegacySpecInUse(f.id).Put(f, resources.Milestone{})
	f.want("--b")
	f.expect("--a", "")

	resources.LegacySpecInUse(f.id).Remove(f)
	f.expect("--b", "")
}
