//go:build linux

// Package ledger makes changes to the host in such a way that they can be undone.
//
// A change is recorded, with what was there before, and only then made. Each
// part of the node states all the changes that it wants; those it no longer
// wants are undone. Nothing that is not recorded is ever removed.
package ledger

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"

	"github.com/tholepin/thole/internal/store"
)

// Kind is what a change is made to.
type Kind string

// A link or table is only claimed here; its owner makes it afterwards.
const (
	Setting Kind = "setting"
	File    Kind = "file"
	Dir     Kind = "dir"
	Module  Kind = "module"
	Link    Kind = "link"
	Table   Kind = "nftable"
)

// Change is something that the host should have.
type Change struct {
	Kind Kind
	// Name is a path, or the name of a module, a link or an nftables table.
	Name string
	// Content is a value, a file's text, or a module's parameters, one on a line.
	Content []byte
	Mode    fs.FileMode
	// Append adds Content to a file that stays the host's: undoing it takes out
	// only that text, whatever else has been changed since.
	Append bool
}

// Record is a change, and what it replaced.
type Record struct {
	Owner string `json:"owner"`
	Kind  Kind   `json:"kind"`
	Name  string `json:"name"`
	// Appended is the text that was added to a file.
	Appended string `json:"appended,omitempty"`
	// Before is nil if there was nothing.
	Before *Before `json:"before,omitempty"`
}

// Before is an earlier value or file.
type Before struct {
	Content []byte      `json:"content"`
	Mode    fs.FileMode `json:"mode,omitempty"`
}

const recordsEntry store.Entry[[]Record] = store.OutlastsReset + "ledger"

// Ledger is the record of changes. It is safe for concurrent use.
type Ledger struct {
	mu      sync.Mutex
	store   *store.Store
	records []Record
}

// Open reads the ledger.
func Open(st *store.Store) (*Ledger, error) {
	records, err := recordsEntry.Load(st)
	if err != nil {
		return nil, err
	}
	l := &Ledger{store: st}
	if records != nil {
		l.records = *records
	}
	return l, nil
}

// Converge makes the wanted changes, and undoes the owner's others. It carries
// on past errors.
func (l *Ledger) Converge(owner string, wanted ...Change) error {
	l.mu.Lock()
	defer l.mu.Unlock()

	wanted = withParents(wanted)
	var errs []error
	for _, record := range slices.Backward(slices.Clone(l.records)) {
		if record.Owner == owner && !slices.ContainsFunc(wanted, record.isOf) {
			errs = append(errs, l.undo(record))
		}
	}
	for _, change := range wanted {
		if err := l.apply(owner, change); err != nil {
			errs = append(errs, fmt.Errorf("set %s %s: %w", change.Kind, change.Name, err))
		}
	}
	return errors.Join(errs...)
}

func (r Record) isOf(change Change) bool {
	return r.Kind == change.Kind && r.Name == change.Name && r.Appended == change.appended()
}

func (c Change) appended() string {
	if c.Append {
		return string(c.Content)
	}
	return ""
}

func (l *Ledger) apply(owner string, change Change) error {
	before, satisfied, err := inspect(change)
	if err != nil || satisfied {
		return err
	}
	if !slices.ContainsFunc(l.records, func(record Record) bool { return record.isOf(change) }) {
		if err := l.save(append(slices.Clone(l.records), Record{Owner: owner, Kind: change.Kind, Name: change.Name, Appended: change.appended(), Before: before})); err != nil {
			return err
		}
	}
	return perform(change)
}

// UndoAll undoes every change, newest first. It carries on past errors.
func (l *Ledger) UndoAll() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var errs []error
	for _, record := range slices.Backward(slices.Clone(l.records)) {
		errs = append(errs, l.undo(record))
	}
	return errors.Join(errs...)
}

func (l *Ledger) undo(record Record) error {
	if err := revert(record); err != nil {
		return fmt.Errorf("undo %s %s: %w", record.Kind, record.Name, err)
	}
	return l.save(slices.DeleteFunc(slices.Clone(l.records), func(other Record) bool { return other == record }))
}

func (l *Ledger) save(records []Record) error {
	if err := recordsEntry.Save(l.store, records); err != nil {
		return err
	}
	l.records = records
	return nil
}
