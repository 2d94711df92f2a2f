//go:build e2e

package ha

import (
	"context"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tholepin/thole/test/e2e/harness"
)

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
