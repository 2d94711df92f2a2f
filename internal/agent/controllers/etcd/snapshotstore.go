package etcd

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tholepin/thole/internal/host/etcddata"
	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/resources"
)

// SnapshotDir is where a control plane keeps its snapshots.
const SnapshotDir = paths.Snapshots

const (
	stampLayout = "20060102T150405Z"
	extension   = ".snapshot"
)

// snapshotStore is a folder of snapshots, named by time and reason. A file gets such a name only
// once it is complete and verified.
type snapshotStore struct {
	dir string

	mu   sync.Mutex
	kept int
	wake func()
	// writing allows one snapshot to be written at a time.
	writing sync.Mutex
}

func newSnapshotStore(dir string) *snapshotStore {
	return &snapshotStore{dir: dir, kept: 1, wake: func() {}}
}

// list returns the snapshots, oldest first. Other files are left alone.
func (s *snapshotStore) list() ([]resources.Snapshot, error) {
	entries, err := os.ReadDir(s.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var snapshots []resources.Snapshot
	for _, entry := range entries {
		name, named := strings.CutSuffix(entry.Name(), extension)
		stamp, reason, _ := strings.Cut(name, "-")
		taken, stampErr := time.Parse(stampLayout, stamp)
		if info, err := entry.Info(); named && stampErr == nil && err == nil {
			snapshots = append(snapshots, resources.Snapshot{Taken: taken, Reason: reason, Size: info.Size(), Path: filepath.Join(s.dir, entry.Name())})
		}
	}
	return snapshots, err
}

// add stores a snapshot of about the given size, and only then deletes the oldest ones.
func (s *snapshotStore) add(content io.Reader, size int64, reason string, now time.Time) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if err := files.MakeDir(s.dir, files.Access{Mode: 0o700}); err != nil {
		return err
	}
	// Leave free space: etcd probably shares this disk, and stops when it is full.
	var disk unix.Statfs_t
	if unix.Statfs(s.dir, &disk) == nil && disk.Bavail*uint64(disk.Bsize) < 2*uint64(size) {
		return fmt.Errorf("%s has less free space than twice the database's %d MiB", s.dir, size>>20)
	}

	unverified, path := filepath.Join(s.dir, ".unverified"), filepath.Join(s.dir, now.UTC().Format(stampLayout)+"-"+reason+extension)
	defer os.Remove(unverified)
	if err := files.WriteFrom(unverified, content, files.Private); err != nil {
		return err
	}
	if err := etcddata.Verify(unverified, false); err != nil {
		return err
	}
	if err := files.Rename(unverified, path); err != nil {
		return err
	}

	s.mu.Lock()
	kept, wake := s.kept, s.wake
	s.mu.Unlock()
	defer wake()
	all, err := s.list()
	surplus := len(all) - kept
	for _, old := range all {
		if surplus > 0 && old.Path != path {
			surplus, err = surplus-1, errors.Join(err, files.Remove(old.Path))
		}
	}
	return err
}
