//go:build e2e && long

package ha

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/test/e2e/harness"
)

// TestFounders bootstraps three control planes at once. They know only of the first, which
// is the cluster's endpoint, and the third cannot reach the others.
func TestFounders(t *testing.T) {
	l := newLab(t, 3)
	ip := l.IPs
	a, b, c := "a@"+ip[0], "b@"+ip[1], "c@"+ip[2]
	endIsolation := l.isolate(t, ip[2], ip[0], ip[1])
	for i, name := range []string{"a", "b", "c"} {
		l.configure(t, ip[i], name)
	}

	require.True(t, t.Run("one of two that reach each other wins", func(t *testing.T) {
		var (
			group    sync.WaitGroup
			failures [3]error
		)
		for i := range failures {
			group.Go(func() { _, failures[i] = l.ctl(ip[i], "bootstrap").Try() })
		}
		group.Wait()
		require.NoError(t, failures[2])
		require.True(t, (failures[0] == nil) != (failures[1] == nil), "%v", failures)
		assert.ErrorContains(t, errors.Join(failures[:2]...), "AlreadyExists")
		l.expectMembers(t, a, b)
		l.expectMembers(t, c)
	}))

	t.Run("both clusters name the split once they meet", func(t *testing.T) {
		endIsolation()
		l.expectDiagnostic(t, ip[2], "two etcd clusters: this node is in one, and "+ip[0]+" in another")
		l.expectDiagnostic(t, ip[0], "two etcd clusters: this node is in one, and "+ip[2]+" in another")
	})

	t.Run("lost quorum names the silent member, and its remedy works", func(t *testing.T) {
		l.put(t, ip[0], "before the loss")
		l.CutPower(t, ip[1], ip[2])
		// Once it has started without a quorum, etcd serves no client.
		require.True(t, l.Crash(ip[0], "etcd"))
		diagnostic := l.expectDiagnostic(t, ip[0], "needs 2 of its 2 voting members, and this node has no answer from b ("+ip[1]+")")

		remedy := regexp.MustCompile(`'talosctl -n (\S+) (read \S+) \S*db.snapshot', then 'talosctl -n \S+ (bootstrap [^']+)'`).FindStringSubmatch(diagnostic)
		require.NotNil(t, remedy, diagnostic)
		database, err := l.ctl(remedy[1], strings.Fields(remedy[2])...).Cmd(t.Context()).Output()
		require.NoError(t, err)
		path := filepath.Join(t.TempDir(), "db.snapshot")
		require.NoError(t, os.WriteFile(path, database, 0o600))
		l.ctl(remedy[1], strings.Fields(strings.Replace(remedy[3], "db.snapshot", path, 1))...).Run(t)

		l.expectMembers(t, a)
		l.expectValue(t, ip[0], "before the loss")
		harness.Eventually(t, func(t *assert.CollectT) {
			assert.NotContains(t, l.ctl(ip[0], "get", "diagnostics").Run(t), "etcd-quorum")
		})
	})

	t.Run("the only member loses its record", func(t *testing.T) {
		l.loseRecord(t, ip[0])
		l.expectMembers(t, a)
	})
}
