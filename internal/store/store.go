// Package store is what the agent keeps on disk, and the version of its format.
//
// Every entry is one file that only root can read, replaced atomically and
// synced. A store of a newer format is refused and left untouched.
package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/tholepin/thole/internal/host/files"
)

// Format is the version of the stored state. Raise it, with a migration, when
// an older agent could misread what this one writes.
const Format = 1

const formatEntry = "format"

// Store is a folder of entries.
type Store struct{ dir string }

// Open opens the store in dir, or makes one there.
func Open(dir string) (*Store, error) {
	s := &Store{dir: dir}
	text, err := s.Read(formatEntry)
	if err != nil {
		return nil, err
	}
	if text == nil {
		if err := files.MakeDir(dir, files.Access{Mode: 0o700}); err != nil {
			return nil, fmt.Errorf("make state folder: %w", err)
		}
		return s, s.Write(formatEntry, fmt.Appendln(nil, Format))
	}

	switch format, err := strconv.Atoi(strings.TrimSpace(string(text))); {
	case err != nil:
		return nil, fmt.Errorf("open state in %s: its %q file holds no number", dir, formatEntry)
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

// Write creates or replaces an entry.
func (s *Store) Write(name string, data []byte) error {
	return files.Write(s.Path(name), data, files.Private)
}

// Remove deletes an entry, if it exists.
func (s *Store) Remove(name string) error { return files.Remove(s.Path(name)) }

// OutlastsReset begins the name of an entry that Clear keeps.
const OutlastsReset = "kept-"

// Clear deletes every entry but the named ones, and those that outlast a reset.
func (s *Store) Clear(except ...string) error {
	return files.Prune(s.dir, func(name string) bool {
		return name == formatEntry || strings.HasPrefix(name, OutlastsReset) || slices.Contains(except, name)
	})
}

// Entry names a value that is stored as JSON.
type Entry[T any] string

// Load returns the value, or nil if there is none.
func (e Entry[T]) Load(s *Store) (*T, error) {
	data, err := s.Read(e.File())
	if data == nil || err != nil {
		return nil, err
	}
	value := new(T)
	if err := json.Unmarshal(data, value); err != nil {
		return nil, fmt.Errorf("read %s: %w", s.Path(e.File()), err)
	}
	return value, nil
}

// Save stores the value.
func (e Entry[T]) Save(s *Store, value T) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return fmt.Errorf("encode %s: %w", e, err)
	}
	return s.Write(e.File(), append(data, '\n'))
}

// Remove deletes the value.
func (e Entry[T]) Remove(s *Store) error { return s.Remove(e.File()) }

// Once returns the stored value, after choosing and storing one if there is none.
func (e Entry[T]) Once(s *Store, choose func() (T, error)) (T, error) {
	var value T
	stored, err := e.Load(s)
	if err != nil {
		return value, err
	}
	if stored != nil {
		return *stored, nil
	}
	if value, err = choose(); err != nil {
		return value, err
	}
	return value, e.Save(s, value)
}

// File returns the name of the entry's file.
func (e Entry[T]) File() string { return string(e) + ".json" }
