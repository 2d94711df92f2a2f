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

	"github.com/tholepin/thole/internal/host/process"
	"github.com/tholepin/thole/internal/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/rollout"
	"github.com/tholepin/thole/internal/store"
)

// script is a service that refuses --unknown, crashes on --crash, and otherwise
// says in a file that it is up.
const script = `#!/bin/sh
case "$*" in
*--unknown*) echo "Error: unknown flag"; exit 2 ;;
--version*) exit 0 ;;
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
			left.Stop(0)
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
		assert.NotNil(t, rollout.LastGood[resources.ServiceSpec](f.disk, f.id))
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
	adopted.Stop(0)
	f.Eventually(func(t *assert.CollectT) { assert.NotEqual(t, first, f.up()) })

	f.want("--b")
	f.expect("--b", "")
	resources.ServiceSpecs.ID(f.id).Put(f, resources.ServiceSpec{Want: resources.Absent})
	f.Eventually(func(t *assert.CollectT) { assert.Nil(t, resources.ServiceStatuses.ID(f.id).Get(f)) })
	left, err := process.Find(f.id, os.Getuid())
	require.NoError(t, err)
	assert.Nil(t, left)
}

func TestBadSpecsAreRejected(t *testing.T) {
	f := newFixture(t)
	f.want("--a")
	first := f.expect("--a", "")

	f.want("--unknown")
	assert.Equal(t, first, f.expect("--a", `\w+ refused a change to --a, --unknown, file, .*: Error: unknown flag`))

	const rolledBack = `\w+ was rolled back after a change to --a, --crash, file: .*Error: it cannot work`
	f.want("--crash")
	second := f.expect("--a", rolledBack)
	assert.NotEqual(t, first, second)

	f.restartAgent()
	f.want("--crash")
	assert.Equal(t, second, f.expect("--a", rolledBack))
	f.want("--a")
	assert.Equal(t, second, f.expect("--a", ""))
}
