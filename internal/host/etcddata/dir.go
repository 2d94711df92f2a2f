// Package etcddata handles etcd's files: it verifies snapshots, restores them, and
// sets old data aside.
//
// Every change to a member's data is one rename inside the data folder, which may be a
// disk of its own.
//
// A restore uses etcd's own library. etcd would also start from a copied database, but
// members that join later would replay an empty log, and silently lack all the
// snapshot's data.
package etcddata

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/tholepin/thole/internal/host/files"
)

// Dir is etcd's data folder.
type Dir struct {
	Path string
	// Owner is the user that etcd runs as.
	Owner int
}

func (d Dir) member() string { return d.Path + "/member" }
func (d Dir) staged() string { return d.Path + "/member.restored" }

// Discarded is where SetAside keeps data.
func (d Dir) Discarded() string { return d.Path + "/member.discarded" }

// Created returns when the member's data was made or restored, or the zero time if there is none.
// etcd adds to that folder itself only then.
func (d Dir) Created() time.Time {
	if info, _ := lstat(d.member()); info != nil {
		return info.ModTime()
	}
	return time.Time{}
}

// Contents says whose data is in a Dir.
type Contents int

// The contents of a Dir.
const (
	// NoData means that etcd has written nothing.
	NoData Contents = iota
	// OwnData belongs to the Dir's Owner.
	OwnData
	// ForeignData belongs to another user.
	ForeignData
)

// Inspect says whose data is in the folder. If it returns an error, the Contents mean
// nothing: unreadable data must not be taken for none.
func (d Dir) Inspect() (Contents, error) {
	switch info, err := lstat(d.member()); {
	case info == nil:
		return NoData, err
	case int(info.Sys().(*syscall.Stat_t).Uid) == d.Owner:
		return OwnData, nil
	default:
		return ForeignData, nil
	}
}

// lstat returns nil for a path that does not exist.
func lstat(path string) (fs.FileInfo, error) {
	info, err := os.Lstat(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("look for etcd's data: %w", err)
	}
	return info, nil
}

// SetAside moves a stopped member's data to Discarded, replacing what was there. With
// no data it does nothing.
func (d Dir) SetAside() error {
	if info, err := lstat(d.member()); info == nil {
		return err
	}
	err := os.RemoveAll(d.Discarded())
	if err == nil {
		err = files.Rename(d.member(), d.Discarded())
	}
	if err != nil {
		return fmt.Errorf("set etcd's data aside: %w", err)
	}
	return nil
}

// Install replaces a stopped member's data with what Stage restored. It can be
// repeated after a crash at any point.
func (d Dir) Install() error {
	restored := d.staged() + "/member"
	switch info, err := lstat(restored); {
	case err != nil:
		return err
	case info == nil:
		return d.Unstage()
	}
	if err := d.SetAside(); err != nil {
		return err
	}
	if err := files.Rename(restored, d.member()); err != nil {
		return err
	}
	return d.Unstage()
}

// Unstage removes what Stage made.
func (d Dir) Unstage() error { return os.RemoveAll(d.staged()) }
