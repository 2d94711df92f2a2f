//go:build linux

// Package users moves a control plane's files from the users of Thole's first release to the
// current ones.
//
// The move waits until etcd is found stopped, as it is after a reboot, so that a new agent
// restarts nothing for it. It keeps no state and is repeated at each start, so it survives a crash.
package users

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"github.com/tholepin/thole/internal/host/process"
	"github.com/tholepin/thole/internal/hostspec"
	"github.com/tholepin/thole/internal/paths"
)

// Migrate returns the users that the control plane is to run as, after giving them its files.
// The users are valid even with an error.
func Migrate() (hostspec.Users, error) {
	return migration{
		from: hostspec.LegacyUsers, to: hostspec.CurrentUsers,
		etcdData: paths.EtcdData, others: []string{paths.EtcdSecrets, paths.ControlPlane, paths.AuditLogs},
		etcdRunsAs: func(user int) (bool, error) {
			running, err := process.Find("etcd", user)
			return running != nil, err
		},
	}.run()
}

type migration struct {
	from, to   hostspec.Users
	etcdData   string
	others     []string
	etcdRunsAs func(user int) (bool, error)
}

func (m migration) run() (hostspec.Users, error) {
	// The folder's owner is checked too. Otherwise whoever has the old number after the move
	// could start a process named etcd, and be given the keys.
	if info, err := os.Stat(m.etcdData); err == nil && owner(info) == m.from.Etcd {
		if running, err := m.etcdRunsAs(m.from.Etcd); running || err != nil {
			return m.from, err
		}
	}
	var errs []error
	for _, dir := range append([]string{m.etcdData}, m.others...) {
		if err := m.chownTree(dir); err != nil {
			errs = append(errs, fmt.Errorf("give %s to the control plane's new users: %w", dir, err))
		}
	}
	return m.to, errors.Join(errs...)
}

// chownTree changes only what the old users own, and follows no link inside the folder.
func (m migration) chownTree(dir string) error {
	root, err := os.OpenRoot(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer root.Close()
	return fs.WalkDir(root.FS(), ".", func(name string, _ fs.DirEntry, walkErr error) error {
		info, err := root.Lstat(name)
		if err = errors.Join(walkErr, err); err == nil {
			if i := slices.Index(m.from.All(), owner(info)); i >= 0 {
				err = root.Lchown(name, m.to.All()[i], m.to.All()[i])
			}
		}
		// A running API server rotates its audit log.
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}

func owner(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }
