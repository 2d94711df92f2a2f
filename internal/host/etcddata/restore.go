package etcddata

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"go.etcd.io/bbolt"

	"github.com/tholepin/thole/internal/host/files"
)

// RevisionBump puts a restored database ahead of any revision that a client can
// have seen since the snapshot: a week's worth at 1,500 writes a second.
const RevisionBump = 1_000_000_000

// The parts of etcd's storage schema that a restore touches.
var (
	keyBucket  = []byte("key")
	metaBucket = []byte("meta")
	// clusterBuckets describe the cluster that the snapshot came from.
	clusterBuckets = []string{"members", "members_removed", "alarm"}

	appliedIndexKey     = []byte("consistent_index")
	termKey             = []byte("term")
	scheduledCompactKey = []byte("scheduledCompactRev")
)

// Stage verifies a snapshot, and makes of it the data from which etcd can found a
// new cluster. The member's own data is not touched.
func (d Dir) Stage(snapshot string, skipHash bool) error {
	if err := Verify(snapshot, skipHash); err != nil {
		return err
	}
	if err := d.stage(snapshot); err != nil {
		return errors.Join(fmt.Errorf("restore the snapshot: %w", err), d.Unstage())
	}
	return nil
}

func (d Dir) stage(snapshot string) error {
	if err := d.Unstage(); err != nil {
		return err
	}
	for _, dir := range []string{d.Path, d.staged(), d.staged() + "/snap"} {
		if err := files.MakeDir(dir, files.Access{Mode: 0o700, Owner: d.Owner}); err != nil {
			return err
		}
	}
	file, err := os.Open(snapshot)
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // It is only read.
	database, _, err := split(file)
	if err != nil {
		return err
	}
	path := d.staged() + "/snap/db"
	if err := files.WriteFrom(path, database, files.Access{Mode: 0o600, Owner: d.Owner}); err != nil {
		return err
	}
	return guarded(func() error {
		db, err := bbolt.Open(path, 0, &bbolt.Options{NoFreelistSync: true, FreelistType: bbolt.FreelistMapType})
		if err != nil {
			return err
		}
		return errors.Join(db.Update(detach), db.Update(bumpRevision), db.Close())
	})
}

// detach makes a database forget its cluster, and its place in that cluster's log.
func detach(tx *bbolt.Tx) error {
	for _, name := range clusterBuckets {
		if tx.Bucket([]byte(name)) != nil {
			if err := tx.DeleteBucket([]byte(name)); err != nil {
				return err
			}
		}
		if _, err := tx.CreateBucket([]byte(name)); err != nil {
			return err
		}
	}
	meta := tx.Bucket(metaBucket)
	return errors.Join(meta.Put(appliedIndexKey, binary.BigEndian.AppendUint64(nil, 0)), meta.Put(termKey, binary.BigEndian.AppendUint64(nil, 1)))
}

// bumpRevision also has etcd compact all before the new revision, so that every
// watcher has to list again, and no cache keeps what the snapshot lacks.
func bumpRevision(tx *bbolt.Tx) error {
	keys, meta := tx.Bucket(keyBucket), tx.Bucket(metaBucket)
	last, _ := keys.Cursor().Last()
	latest := max(mainRevision(last), mainRevision(meta.Get(scheduledCompactKey)))

	// A revision is stored as two numbers with an underscore between them.
	bumped := binary.BigEndian.AppendUint64(append(binary.BigEndian.AppendUint64(nil, latest+RevisionBump), '_'), 0)
	return errors.Join(keys.Put(bumped, []byte{}), meta.Put(scheduledCompactKey, bumped))
}

func mainRevision(stored []byte) uint64 {
	if len(stored) < 8 {
		return 0
	}
	return binary.BigEndian.Uint64(stored)
}
