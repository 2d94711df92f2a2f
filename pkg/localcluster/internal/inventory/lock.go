//go:build linux

package inventory

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Lock guards what clusters share: names, subnets and the host's forwarding.
// Whoever needs both locks takes the cluster's first.
func (s Store) Lock(ctx context.Context) (unlock func(), err error) {
	for {
		if err := makePublicDir(string(s)); err != nil && !removedMeanwhile(err) {
			return nil, err
		}
		release, err := lockDir(ctx, string(s))
		if errors.Is(err, fs.ErrNotExist) {
			continue // The holder before us removed the last cluster.
		}
		if err != nil {
			return nil, err
		}
		return func() {
			_ = removeIfEmpty(string(s)) // It may be a mount point.
			release()
		}, nil
	}
}

// removedMeanwhile reports whether making a folder failed because another command
// removed it. If that command had also just made it, the error says that it exists.
func removedMeanwhile(err error) bool {
	if failed, ok := errors.AsType[*fs.PathError](err); ok && errors.Is(err, fs.ErrExist) {
		// A dangling symbolic link gives the same error, and a retry would never succeed.
		_, notALink := os.Readlink(failed.Path)
		return notALink != nil
	}
	return errors.Is(err, fs.ErrNotExist)
}

// LockCluster guards one cluster's record and its changes to the host. The
// error is fs.ErrNotExist if the cluster has gone.
func (s Store) LockCluster(ctx context.Context, name string) (unlock func(), err error) {
	return lockDir(ctx, s.Dir(name))
}

// lockDir locks the folder itself, so that no lock file is left behind.
func lockDir(ctx context.Context, dir string) (release func(), err error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	release = func() {
		// A child between fork and exec shares the lock, so closing is not enough.
		_ = unix.Flock(int(f.Fd()), unix.LOCK_UN)
		_ = f.Close()
	}
	if err := acquire(ctx, f); err != nil {
		release()
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	return release, nil
}

func acquire(ctx context.Context, f *os.File) error {
	for {
		err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			break
		}
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("another command holds it: %w", context.Cause(ctx))
		case <-time.After(10 * time.Millisecond):
		}
	}
	held, heldErr := f.Stat()
	current, currentErr := os.Stat(f.Name())
	if err := errors.Join(heldErr, currentErr); err != nil {
		return err
	}
	if !os.SameFile(held, current) {
		return fs.ErrNotExist
	}
	return nil
}
