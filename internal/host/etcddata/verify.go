package etcddata

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"

	"go.etcd.io/bbolt"
)

// ErrDamaged says that a file is not an intact snapshot.
var ErrDamaged = errors.New("the snapshot is damaged")

// blockSize divides the size of every database, so any bytes left over in a snapshot
// are its checksum.
const blockSize = 512

// Verify checks a snapshot's checksum, and reads every key of it. A database that
// was copied from a data folder has no checksum, and needs skipHash.
func Verify(path string, skipHash bool) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	database, sum, err := split(file)
	if err != nil {
		return err
	}
	if !skipHash {
		if len(sum) != sha256.Size {
			return fmt.Errorf("%w: it does not end in a checksum", ErrDamaged)
		}
		hash := sha256.New()
		if _, err := io.Copy(hash, database); err != nil {
			return err
		}
		if !bytes.Equal(hash.Sum(nil), sum) {
			return fmt.Errorf("%w: its checksum does not match", ErrDamaged)
		}
	}
	if database.Size() == 0 {
		return fmt.Errorf("%w: it contains no database", ErrDamaged)
	}
	if err := walk(path, database.Size()); err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return nil
}

// split returns a snapshot's database, and the bytes that follow it.
func split(file *os.File) (database *io.SectionReader, sum []byte, err error) {
	info, err := file.Stat()
	if err != nil {
		return nil, nil, err
	}
	sum = make([]byte, info.Size()%blockSize)
	size := info.Size() - int64(len(sum))
	_, err = file.ReadAt(sum, size)
	return io.NewSectionReader(file, 0, size), sum, err
}

// recoverPanic runs work, and returns a panic or memory fault as an error. A corrupt
// database page can cause either in bbolt.
func recoverPanic(work func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	return work()
}

func walk(path string, size int64) error {
	return recoverPanic(func() error {
		db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true})
		if err != nil {
			return err
		}
		defer db.Close()
		return db.View(func(tx *bbolt.Tx) error {
			if tx.Size() > size {
				return errors.New("its end is missing")
			}
			if tx.Bucket([]byte("key")) == nil || tx.Bucket([]byte("meta")) == nil {
				return errors.New("it is not a database of etcd")
			}
			return tx.ForEach(checkOrder)
		})
	})
}

func checkOrder(name []byte, bucket *bbolt.Bucket) error {
	var previous []byte
	return bucket.ForEach(func(key, _ []byte) error {
		if bytes.Compare(previous, key) >= 0 {
			return fmt.Errorf("the keys of bucket %q are out of order", name)
		}
		previous = key
		return nil
	})
}
