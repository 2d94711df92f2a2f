//go:build linux

package inventory

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

const (
	// saveFormat is the version of a save's layout.
	saveFormat = 1
	saveFile   = "save.json"
)

// Save is the record of a saved cluster. Its folder has the nodes' disks, and never changes.
type Save struct {
	Format int       `json:"format"`
	Name   string    `json:"-"`
	Time   time.Time `json:"time"`
	// Cluster is the record as it was, with every node stopped.
	Cluster Cluster `json:"cluster"`
	// Founder names the control plane whose etcd a cluster at other addresses starts from.
	Founder string `json:"founder"`
}

// Saves returns the store of saved clusters. Like Images, it has a name that no cluster can
// have, and is in this store's file system, so that hard links work.
func (s Store) Saves() Store { return Store(filepath.Join(string(s), "_saves")) }

// Images returns the store of unpacked bundles, each as a node's disk that has nothing else.
func (s Store) Images() Store { return Store(filepath.Join(string(s), "_images")) }

// LockInner locks Saves or Images. Whoever also needs a cluster's lock takes that first.
func (s Store) LockInner(ctx context.Context) (unlock func(), err error) {
	outer := Store(filepath.Dir(string(s)))
	if err := makePublicDir(string(outer)); err != nil {
		return nil, err
	}
	release, err := s.Lock(ctx)
	if err != nil {
		return nil, err
	}
	unlock = func() {
		release()
		// Releasing a store's lock removes it if it is empty.
		if releaseOuter, err := outer.Lock(ctx); err == nil {
			releaseOuter()
		}
	}
	// Only the holder of the lock writes there, so this is the work of one that was killed.
	if err := os.RemoveAll(s.Dir(Unfinished)); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// Unfinished names the folder in Saves or Images that is being written or deleted.
const Unfinished = "_unfinished"

// Discard deletes a folder of Saves or Images so that nothing of it is ever half there.
func (s Store) Discard(name string) error {
	if err := os.Rename(s.Dir(name), s.Dir(Unfinished)); err != nil {
		return err
	}
	return os.RemoveAll(s.Dir(Unfinished))
}

// WriteSave writes the record into the unfinished folder.
func (s Store) WriteSave(save *Save) error {
	save.Format = saveFormat
	if err := makePublicDir(s.Dir(Unfinished)); err != nil {
		return err
	}
	return writeJSON(filepath.Join(s.Dir(Unfinished), saveFile), save)
}

// LoadSave reads a record. The error is fs.ErrNotExist if there is none.
func (s Store) LoadSave(name string) (*Save, error) {
	save := Save{Name: name}
	if err := readJSON(filepath.Join(s.Dir(name), saveFile), &save); err != nil {
		return nil, err
	}
	if save.Format != saveFormat {
		return nil, fmt.Errorf("it has format %d and this thole reads format %d; use the thole that saved it", save.Format, saveFormat)
	}
	return &save, nil
}

// ListSaves reads the records, in order of name. It goes on past one that cannot be read.
func (s Store) ListSaves() (all []*Save, err error) {
	entries, err := os.ReadDir(string(s))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if entry.Name() == Unfinished {
			continue
		}
		if save, problem := s.LoadSave(entry.Name()); problem == nil {
			all = append(all, save)
		} else if !errors.Is(problem, fs.ErrNotExist) {
			err = errors.Join(err, fmt.Errorf("read the save %q: %w", entry.Name(), problem))
		}
	}
	return all, err
}
