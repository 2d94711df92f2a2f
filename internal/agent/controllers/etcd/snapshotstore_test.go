package etcd

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"math"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/tholepin/thole/internal/host/etcddata"
	"github.com/tholepin/thole/internal/resources"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func emptySnapshot(t *testing.T) []byte {
	path := filepath.Join(t.TempDir(), "db")
	db, err := bbolt.Open(path, 0o600, nil)
	require.NoError(t, err)
	require.NoError(t, errors.Join(db.Update(func(tx *bbolt.Tx) error {
		_, keyErr := tx.CreateBucket([]byte("key"))
		_, metaErr := tx.CreateBucket([]byte("meta"))
		return errors.Join(keyErr, metaErr)
	}), db.Close()))
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	sum := sha256.Sum256(content)
	return append(content, sum[:]...)
}

func TestSnapshotStore(t *testing.T) {
	s, good := newSnapshotStore(t.TempDir()), emptySnapshot(t)
	s.kept = 2
	require.NoError(t, os.WriteFile(s.dir+"/mine.snapshot", nil, 0o600))
	add := func(content []byte, hour int) error {
		return s.add(bytes.NewReader(content), int64(len(content)), "test", noon.Add(time.Duration(hour)*time.Hour))
	}
	expect := func(names ...string) {
		t.Helper()
		entries, err := os.ReadDir(s.dir)
		require.NoError(t, err)
		var found []string
		for _, entry := range entries {
			found = append(found, entry.Name())
		}
		assert.Equal(t, append(names, "mine.snapshot"), found)
	}

	for hour := range 3 {
		require.NoError(t, add(good, hour))
	}
	assert.ErrorIs(t, add(good[:len(good)-1], 3), etcddata.ErrDamaged)
	assert.ErrorContains(t, s.add(bytes.NewReader(good), math.MaxInt64, "test", noon), "less free space")
	expect("20300101T130000Z-test.snapshot", "20300101T140000Z-test.snapshot")

	// The clock has been set back.
	require.NoError(t, add(good, -5))
	expect("20300101T070000Z-test.snapshot", "20300101T140000Z-test.snapshot")
}

func TestNextDue(t *testing.T) {
	at := func(hour int) time.Time { return noon.Add(time.Duration(hour) * time.Hour) }
	assert.True(t, nextDue(nil, time.Hour, noon).Before(noon))
	for created, due := range map[time.Time]bool{at(-3): false, at(-1): true, at(1000): false} {
		snapshots := []resources.Snapshot{{Taken: at(-2)}}
		markEarlier(snapshots, created, noon)
		assert.Equal(t, due, nextDue(snapshots, 6*time.Hour, noon).Before(noon), "the data is from %s", created)
	}
	assert.Equal(t, at(4), nextDue([]resources.Snapshot{{Taken: at(-8)}, {Taken: at(-2)}, {Taken: at(1000)}}, 6*time.Hour, noon))
}
