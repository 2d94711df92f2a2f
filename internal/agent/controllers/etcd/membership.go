package etcd

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/etcddata"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
)

// Membership is the only writer of the stored record of this node's etcd membership.
type Membership struct {
	store        *store.Store
	data         etcddata.Dir
	runningFlags func() ([]string, error)
	snapshots    *snapshotStore
	election     *election
	// recovery is locked while a snapshot is received or restored.
	recovery sync.Mutex

	mu   sync.Mutex
	wake func()
	// changed is closed, and replaced, when the record changes.
	changed chan struct{}
	// leaveRequests counts the requests to leave, and refusal is why the last one was dropped.
	leaveRequests int
	refusal       error
	faults        faults
}

// NewMembership returns a Membership whose record is in the given store, for an etcd that runs as user.
func NewMembership(state *store.Store, user int) *Membership {
	return &Membership{
		store: state, data: etcddata.Dir{Path: paths.EtcdData, Owner: user}, runningFlags: func() ([]string, error) { return runningFlags(user) },
		snapshots: newSnapshotStore(SnapshotDir), election: newElection(), wake: func() {}, changed: make(chan struct{}),
	}
}

// current returns the record, after updating it to match etcd's data folder.
func (m *Membership) current() (record, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.load()
}

// apply changes the record by an event.
func (m *Membership) apply(e event) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	before, err := m.load()
	if err == nil {
		_, err = step(m, before, e)
	}
	return err
}

func (m *Membership) load() (record, error) {
	before := noRecord
	stored, err := membershipEntry.Load(m.store)
	if err != nil {
		return before, err
	}
	if stored != nil {
		before = stored.record()
	}
	var seen dataSeen
	if seen.contents, err = m.data.Inspect(); err != nil {
		return before, err
	}
	if before.Origin == nil && seen.contents == etcddata.OwnData {
		flags, err := m.runningFlags()
		if err != nil {
			return before, err
		}
		seen.origin = originIn(flags)
	}
	return step(m, before, seen)
}

// disk is what step changes. Tests replace it with a simulation.
type disk interface {
	perform(effect) error
	save(record) error
}

// step carries out one transition, and returns the record that is then stored.
func step(d disk, before record, e event) (record, error) {
	after, first, err := transition(before, e)
	if err == nil && first != keepData {
		err = d.perform(first)
	}
	if err == nil && !reflect.DeepEqual(after, before) {
		err = d.save(after)
	}
	if err != nil {
		return before, err
	}
	return after, nil
}

func (m *Membership) perform(e effect) error {
	switch e {
	case setDataAside:
		return m.data.SetAside()
	case installRestored:
		return m.data.Install()
	case clearData:
		return errors.Join(m.data.SetAside(), m.data.Unstage(), m.store.Remove(uploadEntry))
	default:
		return nil
	}
}

func (m *Membership) save(r record) (err error) {
	if reflect.DeepEqual(r, noRecord) {
		err = membershipEntry.Remove(m.store)
	} else {
		err = membershipEntry.Save(m.store, storedRecord(r.resource()))
	}
	if err != nil {
		return err
	}
	close(m.changed)
	m.changed = make(chan struct{})
	m.wake()
	return nil
}

// await returns once the record satisfies done.
func (m *Membership) await(ctx context.Context, done func(record) bool) (record, error) {
	for {
		m.mu.Lock()
		changed := m.changed
		m.mu.Unlock()
		current, err := m.current()
		if err != nil || done(current) {
			return current, err
		}
		select {
		case <-ctx.Done():
			return current, ctx.Err()
		case <-changed:
		}
	}
}

// MayStart returns why etcd must not be started now, or nil. A founder that has just lost its data
// would otherwise restart with its old flags and create a second cluster.
func (m *Membership) MayStart() error {
	current, err := m.current()
	if err == nil && !current.isMember() {
		err = fmt.Errorf("this node is not a member of etcd: its phase is %s", current.Phase)
	}
	return err
}

// Conflict refuses a control plane's config on a host that has another etcd's data.
func (m *Membership) Conflict(_ *render.Node, next render.Node, findings *config.Findings) {
	if _, err := m.current(); next.ControlPlane != nil && errors.Is(err, errForeignData) {
		findings.Refuse("machine.type", "%v", err)
	}
}

// Forget sets the stopped member's data aside, and drops the record. A node that
// is still configured as a control plane then joins again.
func (m *Membership) Forget() error {
	if err := m.apply(wiped{}); !errors.Is(err, errForeignData) {
		return err
	}
	return nil
}
