//go:build e2e

package ha

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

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

// loseRecord empties or deletes all that a member's agent has stored about etcd: once
// while etcd runs, and once before a power cut.
func (l *lab) loseRecord(t *testing.T, ip string) {
	identity := func(t require.TestingT) string {
		return l.ctl(ip, "get", "etcdmemberships", "-o", "jsonpath={.spec.phase} {.spec.id} {.spec.cluster}").Run(t)
	}
	before, etcd := identity(t), l.PIDs(t, ip, "etcd")
	require.Len(t, etcd, 1)
	l.put(t, ip, "kept")
	damage := func(how func(path string) error) {
		require.True(t, l.Signal(ip, "agent", syscall.SIGSTOP))
		for _, name := range []string{"etcd-membership", "etcd-membership.mirror", "etcd-saved-for", "etcd-saved-for.mirror"} {
			require.NoError(t, how(l.ProcPath(ip, "root/var/lib/thole/state/"+name+".json")))
		}
	}
	expectWhole := func() {
		harness.Eventually(t, func(t *assert.CollectT) {
			assert.Equal(t, strings.Fields(before), strings.Fields(identity(t)))
			assert.Regexp(t, `HEALTH\s+OK`, l.ctl(ip, "service", "etcd").Run(t))
			assert.NotContains(t, l.ctl(ip, "get", "waits").Run(t), "etcd-spec")
		})
		l.expectValue(t, ip, "kept")
	}

	damage(func(path string) error { return os.Truncate(path, 0) })
	require.True(t, l.Crash(ip, "agent"))
	expectWhole()
	assert.Equal(t, etcd, l.PIDs(t, ip, "etcd"), "etcd was not restarted")

	damage(os.Remove)
	l.CutPower(t, ip)
	l.RestorePower(t, ip)
	expectWhole()
}

func (l *lab) put(t *testing.T, ip, value string) {
	l.etcd(t, ip, func(ctx context.Context, client *clientv3.Client) error {
		if _, err := client.Put(ctx, "value", value); err != nil {
			return err
		}
		// This commits the write to the database file, which etcd otherwise does a moment later.
		_, err := client.Defragment(ctx, client.Endpoints()[0])
		return err
	})
}

func (l *lab) expectValue(t *testing.T, ip, want string) {
	l.etcd(t, ip, func(ctx context.Context, client *clientv3.Client) error {
		response, err := client.Get(ctx, "value")
		require.NoError(t, err)
		require.Len(t, response.Kvs, 1)
		assert.Equal(t, want, string(response.Kvs[0].Value))
		return nil
	})
}
