package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
)

// Entry names a value that is stored as JSON.
type Entry[T any] string

// Validator is a stored value that can be well-formed JSON and still be damaged.
type Validator interface{ Validate() error }

// Load returns the value, or nil if there is none. A file that does not decode as a T,
// or whose T is a Validator that fails, is set aside and counts as none.
func (e Entry[T]) Load(s *Store) (*T, error) {
	value := new(T)
	data, err := s.ReadValid(e.File(), func(data []byte) error { return decode(data, value) })
	if data == nil {
		return nil, err
	}
	return value, nil
}

func decode[T any](data []byte, value *T) error {
	if err := json.Unmarshal(data, value); err != nil {
		return err
	}
	// Unmarshal decodes null, or an object with none of T's fields, as a zero T. So accept
	// a zero T only if the file is exactly its encoding.
	if reflect.ValueOf(value).Elem().IsZero() {
		var found bytes.Buffer
		zero, err := json.Marshal(value)
		if errors.Join(err, json.Compact(&found, data)) != nil || !bytes.Equal(found.Bytes(), zero) {
			return errors.New("it contains a value of another type")
		}
	}
	if validator, ok := any(value).(Validator); ok {
		return validator.Validate()
	}
	return nil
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
func (e Entry[T]) Once(s *Store, choose func() (T, error)) (T, error) { return once(e, s, choose) }

// File returns the name of the entry's file.
func (e Entry[T]) File() string { return string(e) + ".json" }

// Mirrored is an Entry that is kept in two files, for a value that cannot be
// derived again. Either file restores the other.
type Mirrored[T any] string

func (m Mirrored[T]) entries() (first, mirror Entry[T]) { return Entry[T](m), Entry[T](m + ".mirror") }

// Files returns the names of the entry's two files.
func (m Mirrored[T]) Files() []string {
	first, mirror := m.entries()
	return []string{first.File(), mirror.File()}
}

// Load returns the value, or nil if neither file has one.
func (m Mirrored[T]) Load(s *Store) (*T, error) {
	first, mirror := m.entries()
	value, err := first.Load(s)
	if err != nil {
		return nil, err
	}
	mirrored, err := mirror.Load(s)
	// A failure to repair the other file is ignored, so that a full disk does not hide a
	// value that was read. The next load tries again.
	switch {
	case value != nil:
		_ = mirror.Save(s, *value)
		return value, nil
	case mirrored != nil:
		_ = first.Save(s, *mirrored)
	}
	return mirrored, err
}

// Save stores the value.
func (m Mirrored[T]) Save(s *Store, value T) error {
	first, mirror := m.entries()
	if err := mirror.Save(s, value); err != nil {
		return err
	}
	return first.Save(s, value)
}

// Remove deletes the value. The mirror goes first, or a crash would let it restore the value.
func (m Mirrored[T]) Remove(s *Store) error {
	first, mirror := m.entries()
	if err := mirror.Remove(s); err != nil {
		return err
	}
	return first.Remove(s)
}

// Once returns the stored value, after choosing and storing one if there is none.
func (m Mirrored[T]) Once(s *Store, choose func() (T, error)) (T, error) { return once(m, s, choose) }

type slot[T any] interface {
	Load(*Store) (*T, error)
	Save(*Store, T) error
}

func once[T any](entry slot[T], s *Store, choose func() (T, error)) (T, error) {
	var value T
	stored, err := entry.Load(s)
	if err != nil {
		return value, err
	}
	if stored != nil {
		return *stored, nil
	}
	if value, err = choose(); err != nil {
		return value, err
	}
	return value, entry.Save(s, value)
}
