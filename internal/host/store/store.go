// Package store keeps the agent's state on disk, with the version of its format.
//
// Every entry is one file that only root can read, replaced atomically and synced. A
// store of a newer format is refused and left untouched.
//
// An entry that is damaged is set aside (renamed with DamagedSuffix) when it is read,
// and then counts as missing: its owner derives it again. An I/O error does not count
// as damage, and changes nothing.
package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/tholepin/thole/internal/host/files"
)

// Format is the version of the stored state. Raise it, with a migration, when
// an older agent could misread what this one writes. A release must not migrate
// while it is on trial, because the earlier one may return.
const Format = 1

const formatEntry = "format"

// Store is a folder of entries.
type Store struct {
	dir string

	mu       sync.Mutex
	onDamage func()
}

// Open opens the store in dir, or makes one there.
func Open(dir string) (*Store, error) {
	s := &Store{dir: dir}
	var format uint64
	text, err := s.ReadValid(formatEntry, func(text []byte) (err error) {
		format, err = strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
		return err
	})
	switch {
	case err != nil:
		return nil, err
	case text == nil:
		if err := files.MakeDir(dir, files.Access{Mode: 0o700}); err != nil {
			return nil, fmt.Errorf("make state folder: %w", err)
		}
		return s, s.Write(formatEntry, fmt.Appendln(nil, Format))
	case format > Format:
		return nil, fmt.Errorf("open state in %s: it has format %d and this version of Thole reads up to %d; install a newer one", dir, format, Format)
	}
	return s, nil
}

// Path returns the file of an entry.
func (s *Store) Path(name string) string { return filepath.Join(s.dir, name) }

// Read returns an entry, or nil if there is none.
func (s *Store) Read(name string) ([]byte, error) {
	data, err := os.ReadFile(s.Path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// Write creates or replaces an entry. A folder in its place is set aside.
func (s *Store) Write(name string, data []byte) error {
	if info, err := os.Lstat(s.Path(name)); err == nil && info.IsDir() {
		if err := s.SetAside(name); err != nil {
			return err
		}
	}
	return files.Write(s.Path(name), data, files.Private)
}

// Remove deletes an entry, if it exists.
func (s *Store) Remove(name string) error { return files.Remove(s.Path(name)) }

// KeepOnResetPrefix is the name prefix of the entries that Clear keeps.
const KeepOnResetPrefix = "kept-"

// Clear deletes every entry but the named ones, and those that outlast a reset.
func (s *Store) Clear(except ...string) error {
	return files.Prune(s.dir, func(name string) bool {
		return name == formatEntry || strings.HasPrefix(name, KeepOnResetPrefix) || slices.Contains(except, name)
	})
}
