package etcddata

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/tholepin/thole/internal/host/files"
)

// revisionBump puts a restored database ahead of any revision that a client can have
// seen since the snapshot: a week's worth at 1,500 writes a second. All earlier
// revisions are marked as compacted, so every watcher has to list again.
const revisionBump = 1_000_000_000

// FirstMember is the first member of a new cluster.
type FirstMember struct {
	Name, Token string
	PeerURLs    []string
}

// Stage verifies a snapshot, and restores it into a staging folder as the data of a
// new cluster. The member's current data is not touched until Install.
func (d Dir) Stage(path string, skipHash bool, founder FirstMember) error {
	if err := Verify(path, skipHash); err != nil {
		return err
	}
	if err := d.stage(path, skipHash, founder); err != nil {
		return errors.Join(fmt.Errorf("restore the snapshot: %w", err), d.Unstage())
	}
	return nil
}

func (d Dir) stage(path string, skipHash bool, founder FirstMember) error {
	if err := errors.Join(d.Unstage(), files.MakeDir(d.Path, files.Access{Mode: 0o700, Owner: d.Owner})); err != nil {
		return err
	}
	// The library logs some errors as fatal. Make those panic instead of ending the process.
	log := zap.NewNop().WithOptions(zap.WithFatalHook(zapcore.WriteThenPanic))
	if err := recoverPanic(func() error {
		return snapshot.NewV3(log).Restore(snapshot.RestoreConfig{
			SnapshotPath: path, SkipHashCheck: skipHash, OutputDataDir: d.staged(), RevisionBump: revisionBump, MarkCompacted: true,
			Name: founder.Name, PeerURLs: founder.PeerURLs, InitialClusterToken: founder.Token,
			InitialCluster: founder.Name + "=" + strings.Join(founder.PeerURLs, ","+founder.Name+"="),
		})
	}); err != nil {
		return err
	}
	return errors.Join(filepath.WalkDir(d.staged(), func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, d.chownAndSync(path))
	}), d.chownAndSync(d.Path))
}

// chownAndSync gives a file or folder to etcd's user, and syncs it.
func (d Dir) chownAndSync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	if d.Owner != 0 {
		err = file.Chown(d.Owner, d.Owner)
	}
	return errors.Join(err, file.Sync(), file.Close())
}
