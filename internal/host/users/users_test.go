//go:build linux

package users

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/hostspec"
)

func TestFilesMoveOnceEtcdHasStopped(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a file away")
	}
	old, current, dir := hostspec.LegacyUsers, hostspec.CurrentUsers, t.TempDir()
	require.NoError(t, errors.Join(
		os.MkdirAll(dir+"/etcd/member", 0o700), os.MkdirAll(dir+"/pods/api", 0o700), os.Mkdir(dir+"/outside", 0o700),
		os.WriteFile(dir+"/pods/api/key", nil, 0o400), os.WriteFile(dir+"/etcd/theirs", nil, 0o400), os.Symlink(dir+"/outside", dir+"/etcd/link"),
	))
	before := map[string]int{
		"etcd": old.Etcd, "etcd/member": old.Etcd, "etcd/link": old.Etcd, "etcd/theirs": 1000, "outside": old.Etcd,
		"pods": 0, "pods/api": old.APIServer, "pods/api/key": old.APIServer,
	}
	after := map[string]int{
		"etcd": current.Etcd, "etcd/member": current.Etcd, "etcd/link": current.Etcd, "etcd/theirs": 1000, "outside": old.Etcd,
		"pods": 0, "pods/api": current.APIServer, "pods/api/key": current.APIServer,
	}
	for name, user := range before {
		require.NoError(t, os.Lchown(filepath.Join(dir, name), user, user))
	}
	expect := func(oldEtcdRuns bool, users hostspec.Users, owners map[string]int) {
		t.Helper()
		got, err := migration{
			from: old, to: current, etcdData: dir + "/etcd", others: []string{dir + "/missing", dir + "/pods"},
			etcdRunsAs: func(user int) (bool, error) { return oldEtcdRuns && user == old.Etcd, nil },
		}.run()
		require.NoError(t, err)
		assert.Equal(t, users, got)
		for name, user := range owners {
			info, err := os.Lstat(filepath.Join(dir, name))
			require.NoError(t, err)
			assert.Equal(t, user, owner(info), name)
		}
	}

	expect(true, old, before)
	expect(false, current, after)

	// A crash has left one file behind, and something else now runs an etcd as the old user.
	require.NoError(t, os.Chown(dir+"/etcd/member", old.Etcd, old.Etcd))
	expect(true, current, after)
}
