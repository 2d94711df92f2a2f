//go:build linux

// Package ledger makes changes to the host in such a way that they can be undone.
//
// A change is recorded, with what was there before, and only then made. Each owner,
// such as a controller, states all the changes that it wants; those it no
// longer wants are undone, once no other owner wants them either. Nothing that is not
// recorded is ever removed.
package ledger

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/tholepin/thole/internal/host/firewall"
	"github.com/tholepin/thole/internal/host/store"
)

// Kind is what a change is made to.
type Kind string

// The kinds of change. The ledger only records and removes a Link or a Table; the
// caller creates it afterwards.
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
	// Append adds Content to the end of an existing file. Undoing it removes only that
	// text, and keeps any other edits made since.
	Append bool

	opening *firewall.Rule
	// source is the original of a Copy, and fingerprint is as in Record.
	source, fingerprint string
}

// AtLeast is the change that raises a setting to a number, and never lowers it. Undoing it leaves a
// value that something else has set since.
func AtLeast(path string, minimum uint64) Change {
	value := strconv.FormatUint(minimum, 10)
	return Change{Kind: Setting, Name: path, Content: []byte(value), fingerprint: value}
}

// AddFirewallRule is the change that adds a rule to the host's firewall.
func AddFirewallRule(rule firewall.Rule) Change {
	return Change{Kind: FirewallRule, Name: rule.String(), opening: &rule}
}

// Record is a change, and what it replaced.
type Record struct {
	Owner string `json:"owner"`
	Kind  Kind   `json:"kind"`
	Name  string `json:"name"`
	// Appended is the text that was added to a file.
	Appended string `json:"appended,omitempty"`
	// Fingerprint, if set, tells what Thole put there from what has replaced it, which is not undone.
	Fingerprint string `json:"fingerprint,omitempty"`
	// Before is nil if there was nothing.
	Before  *Before        `json:"before,omitempty"`
	Opening *firewall.Rule `json:"opening,omitempty"`
}

// Before is an earlier value or file.
type Before struct {
	Content []byte      `json:"content"`
	Mode    fs.FileMode `json:"mode,omitempty"`
	// Ownership is nil for a setting, and in records written by releases that did not store it.
	Ownership *Ownership `json:"ownership,omitempty"`
}

// Ownership is a file's user and group.
type Ownership struct {
	UID int `json:"uid"`
	GID int `json:"gid"`
}

// recordList is a ledger as it is stored.
type recordList []Record

// Validate implements store.Validator. It rejects a record that lacks what is needed
// to undo it.
func (list recordList) Validate() error {
	if list == nil {
		return errors.New("the ledger is not a list")
	}
	for i, r := range list {
		if r.Kind == "" || r.Name == "" || r.Kind == Setting && r.Before == nil || r.Kind == FirewallRule && r.Opening == nil {
			return fmt.Errorf("record %d of the ledger is incomplete", i+1)
		}
	}
	return nil
}

// Scope identifies one of a host's ledgers. Only one process writes each.
type Scope string

const (
	// Node is the ledger of the changes that a reset undoes.
	Node Scope = "ledger"
	// Firewall is a separate ledger because firewall tools are slow, and would block other
	// changes.
	Firewall Scope = "ledger-firewall"
	// Installation is written by 'thole install', while the agent may be running.
	Installation Scope = "ledger-installation"
)

// Ledger is the record of changes. It is safe for concurrent use.
type Ledger struct {
	mu      sync.Mutex
	store   *store.Store
	entry   store.Mirrored[recordList]
	records []Record
}

// Open reads the node's ledger.
func Open(st *store.Store) (*Ledger, error) { return Node.Open(st) }

// Open reads the ledger.
func (s Scope) Open(st *store.Store) (*Ledger, error) {
	l := &Ledger{store: st, entry: store.Mirrored[recordList](store.KeepOnResetPrefix + s)}
	records, err := l.entry.Load(st)
	if err != nil {
		return nil, err
	}
	if records != nil {
		l.records = *records
	}
	return l, nil
}

// Records returns what would be undone, oldest first.
func (l *Ledger) Records() []Record {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.records)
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
		errs = append(errs, change.explain(l.apply(owner, change)))
	}
	return errors.Join(errs...)
}

// Apply makes one change, and leaves the owner's others as they are.
func (l *Ledger) Apply(owner string, change Change) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return change.explain(l.apply(owner, change))
}

func (c Change) explain(err error) error {
	if err != nil {
		return fmt.Errorf("set %s %s: %w", c.Kind, c.Name, err)
	}
	return nil
}

func (r Record) isOf(change Change) bool {
	return r.Kind == change.Kind && r.Name == change.Name && r.Appended == change.appended() && r.Fingerprint == change.fingerprint
}

func (c Change) appended() string {
	if c.Append {
		return string(c.Content)
	}
	return ""
}

func (l *Ledger) apply(owner string, change Change) error {
	before, satisfied, err := inspect(change)
	if err != nil {
		return err
	}
	if record, isNew := l.recordFor(owner, change, before, satisfied); isNew {
		if err := l.save(append(slices.Clone(l.records), record)); err != nil {
			return err
		}
	}
	if satisfied {
		return nil
	}
	return perform(change)
}

// recordFor returns an owner's record for a change, and whether it has yet to be
// stored. If another owner has recorded the change, that record is copied, since only
// it has the host's original state.
func (l *Ledger) recordFor(owner string, change Change, before *Before, satisfied bool) (record Record, isNew bool) {
	record = Record{Kind: change.Kind, Name: change.Name, Appended: change.appended(), Fingerprint: change.fingerprint, Before: before, Opening: change.opening}
	isNew = !satisfied
	for _, other := range l.records {
		if other.isOf(change) {
			if other.Owner == owner {
				return other, false
			}
			record, isNew = other, true
		}
	}
	record.Owner = owner
	return record, isNew
}

// UndoAll undoes every change, newest first. Folders come last, innermost first, because one that
// an owner has recorded again is newer than what another has put in it. It carries on past errors.
func (l *Ledger) UndoAll() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var errs []error
	ordered := slices.SortedStableFunc(slices.Values(l.records), func(a, b Record) int { return cmp.Compare(a.folderDepth(), b.folderDepth()) })
	for _, record := range slices.Backward(ordered) {
		errs = append(errs, l.undo(record))
	}
	return errors.Join(errs...)
}

// folderDepth counts anything but a folder as deeper than every folder.
func (r Record) folderDepth() int {
	if r.Kind != Dir {
		return math.MaxInt
	}
	return strings.Count(r.Name, "/")
}

func (l *Ledger) undo(record Record) error {
	rest := slices.DeleteFunc(slices.Clone(l.records), func(other Record) bool { return other == record })
	if !slices.ContainsFunc(rest, record.neededBy) {
		if err := revert(record); err != nil {
			return fmt.Errorf("undo %s %s: %w", record.Kind, record.Name, err)
		}
	}
	return l.save(rest)
}

// neededBy reports whether another record still needs the change. A setting recorded
// by RecordExternal asks for no particular value, so it does not count.
func (r Record) neededBy(other Record) bool {
	return r.Kind == other.Kind && r.Name == other.Name && r.Appended == other.Appended && (other.Owner != externalOwner || r.Kind != Setting)
}

func (l *Ledger) save(records []Record) error {
	if err := l.entry.Save(l.store, records); err != nil {
		return err
	}
	l.records = records
	return nil
}
