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

// revisionBump puts a restored database ahead of any revision that a client can
// have seen since the snapshot: a week's worth at 1,500 writes a second. With all
// before it compacted, every watcher has to list again.
const revisionBump = 1_000_000_000

// Founder is the first member of a new cluster.
type Founder struct {
	Name, Token string
	PeerURLs    []string
}

// Stage verifies a snapshot, and makes of it the data of a new cluster. The
// member's own data is not touched.
func (d Dir) Stage(path string, skipHash bool, founder Founder) error {
	if err := Verify(path, skipHash); err != nil {
		return err
	}
	if err := d.stage(path, skipHash, founder); err != nil {
		return errors.Join(fmt.Errorf("restore the snapshot: %w", err), d.Unstage())
	}
	return nil
}

func (d Dir) stage(path string, skipHash bool, founder Founder) error {
	if err := errors.Join(d.Unstage(), files.MakeDir(d.Path, files.Access{Mode: 0o700, Owner: d.Owner})); err != nil {
		return err
	}
	// The library would end the process on some errors.
	log := zap.NewNop().WithOptions(zap.WithFatalHook(zapcore.WriteThenPanic))
	if err := guarded(func() error {
		return snapshot.NewV3(log).Restore(snapshot.RestoreConfig{
			SnapshotPath: path, SkipHashCheck: skipHash, OutputDataDir: d.staged(), RevisionBump: revisionBump, MarkCompacted: true,
			Name: founder.Name, PeerURLs: founder.PeerURLs, InitialClusterToken: founder.Token,
			InitialCluster: founder.Name + "=" + strings.Join(founder.PeerURLs, ","+founder.Name+"="),
		})
	}); err != nil {
		return err
	}
	return errors.Join(filepath.WalkDir(d.staged(), func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, d.handOver(path))
	}), d.handOver(d.Path))
}

// handOver gives a file or folder to etcd's user, and syncs it.
func (d Dir) handOver(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	if d.Owner != 0 {
		err = file.Chown(d.Owner, d.Owner)
	}
	return errors.Join(err, file.Sync(), file.Close())
}
