package etcddata

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"
)

var founder = FirstMember{Name: "a", Token: "token", PeerURLs: []string{"https://192.0.2.1:2380", "https://[2001:db8::1]:2380"}}

func revision(main uint64) []byte {
	return append(binary.BigEndian.AppendUint64(nil, main), '_', 0, 0, 0, 0, 0, 0, 0, 0)
}

// database returns a bbolt file with the given buckets, each with 500 revisions as keys.
func database(t *testing.T, buckets ...string) []byte {
	path := filepath.Join(t.TempDir(), "db")
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{NoFreelistSync: true})
	require.NoError(t, err)
	require.NoError(t, db.Update(func(tx *bbolt.Tx) error {
		for _, name := range buckets {
			bucket, err := tx.CreateBucket([]byte(name))
			require.NoError(t, err)
			for i := range uint64(500) {
				require.NoError(t, bucket.Put(revision(i+1), []byte("some value")))
			}
		}
		return nil
	}))
	var copied bytes.Buffer
	require.NoError(t, errors.Join(db.View(func(tx *bbolt.Tx) error { _, err := tx.WriteTo(&copied); return err }), db.Close()))
	return copied.Bytes()
}

func withChecksum(database []byte) []byte {
	sum := sha256.Sum256(database)
	return slices.Concat(database, sum[:])
}

func fileOf(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "snapshot")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

func TestVerify(t *testing.T) {
	db := database(t, "key", "meta")
	require.NoError(t, Verify(fileOf(t, withChecksum(db)), false))
	require.NoError(t, Verify(fileOf(t, db), true))

	metaPages := 2 * os.Getpagesize()
	for name, test := range map[string]struct {
		content  []byte
		skipHash bool
	}{
		"a changed value":   {bytes.Replace(withChecksum(db), []byte("some"), []byte("SOME"), 1), false},
		"no checksum":       {db, false},
		"empty":             {nil, true},
		"text":              {bytes.Repeat([]byte("text"), 1<<14), true},
		"cut short":         {db[:len(db)-os.Getpagesize()], true},
		"pages overwritten": {slices.Concat(db[:metaPages], bytes.Repeat([]byte{0xee}, len(db)-metaPages)), true},
		"keys out of order": {bytes.ReplaceAll(db, revision(250), revision(3)), true},
		"not etcd's":        {withChecksum(database(t, "other")), false},
	} {
		t.Run(name, func(t *testing.T) {
			dir := Dir{Path: filepath.Join(t.TempDir(), "etcd")}
			assert.ErrorIs(t, dir.Stage(fileOf(t, test.content), test.skipHash, founder), ErrDamaged)
			assert.NoDirExists(t, dir.Path)
		})
	}
}

func TestRestore(t *testing.T) {
	dir := Dir{Path: t.TempDir()}
	require.NoError(t, os.MkdirAll(dir.member()+"/old", 0o700))
	require.NoError(t, os.MkdirAll(dir.Discarded()+"/older", 0o700))
	require.NoError(t, dir.Stage(fileOf(t, withChecksum(database(t, "key", "meta"))), false, founder))
	require.DirExists(t, dir.member()+"/old")

	for range 2 {
		require.NoError(t, dir.Install())
		assert.DirExists(t, dir.Discarded()+"/old")
		assert.NoDirExists(t, dir.Discarded()+"/older")
	}
	assert.DirExists(t, dir.member()+"/wal")
	assert.NoDirExists(t, dir.staged())

	for range 2 {
		require.NoError(t, dir.SetAside())
		assert.NoDirExists(t, dir.member())
		assert.FileExists(t, dir.Discarded()+"/snap/db")
	}
}

func TestInspect(t *testing.T) {
	dir := Dir{Path: t.TempDir(), Owner: os.Getuid()}
	expect := func(want Contents) {
		t.Helper()
		found, err := dir.Inspect()
		require.NoError(t, err)
		assert.Equal(t, want, found)
	}
	expect(NoData)
	require.NoError(t, os.Mkdir(dir.member(), 0o700))
	expect(OwnData)
	dir.Owner++
	expect(ForeignData)
}

// A symlink to itself makes every lookup below it fail, even for root.
func TestAnUnreadableFolderIsAnError(t *testing.T) {
	unreadable := Dir{Path: filepath.Join(t.TempDir(), "etcd")}
	require.NoError(t, os.Symlink(unreadable.Path, unreadable.Path))
	_, err := unreadable.Inspect()
	assert.ErrorIs(t, err, syscall.ELOOP)
	assert.ErrorIs(t, unreadable.SetAside(), syscall.ELOOP)

	dir := Dir{Path: t.TempDir()}
	require.NoError(t, os.Symlink(dir.staged(), dir.staged()))
	assert.ErrorIs(t, dir.Install(), syscall.ELOOP)
	_, err = os.Lstat(dir.staged())
	assert.NoError(t, err, "the restored data stays for the next attempt")
}
