package store

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
)

// DamagedSuffix ends the name of a file that has been set aside.
const DamagedSuffix = ".damaged"

// ReadValid returns an entry that passes a check, or nil if there is none. An entry
// that is empty, or fails the check, is set aside.
func (s *Store) ReadValid(name string, check func([]byte) error) ([]byte, error) {
	data, err := s.Read(name)
	switch {
	case errors.Is(err, syscall.EISDIR):
	case data == nil || err != nil:
		return nil, err
	case len(data) > 0 && check(data) == nil:
		return data, nil
	}
	return nil, s.SetAside(name)
}

// SetAside renames a damaged entry, so that it is missing and Damaged lists it.
// It replaces what was set aside under that name before.
func (s *Store) SetAside(name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	path := s.Path(name)
	if _, err := os.Lstat(path); errors.Is(err, os.ErrNotExist) {
		return nil // Another reader came first.
	}
	if err := errors.Join(os.RemoveAll(path+DamagedSuffix), os.Rename(path, path+DamagedSuffix)); err != nil {
		return fmt.Errorf("set aside the damaged %s: %w", path, err)
	}
	if s.onDamage != nil {
		s.onDamage()
	}
	return nil
}

// OnDamage sets the function that is called when an entry has been set aside. It must not block.
func (s *Store) OnDamage(notify func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onDamage = notify
}

// Damaged returns the names of the entries that have been set aside, until
// someone deletes those files.
func (s *Store) Damaged() ([]string, error) {
	entries, err := os.ReadDir(s.dir)
	if err != nil {
		return nil, fmt.Errorf("look for damaged state: %w", err)
	}
	var names []string
	for _, entry := range entries {
		if name, damaged := strings.CutSuffix(entry.Name(), DamagedSuffix); damaged {
			names = append(names, name)
		}
	}
	return names, nil
}
