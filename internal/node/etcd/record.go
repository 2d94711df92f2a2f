package etcd

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/etcddata"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/store"
)

const membershipEntry store.Entry[resources.Membership] = "etcd-membership"

var errForeignData = fmt.Errorf("%s holds etcd data that this node did not create; move it away", paths.EtcdData)

// Membership is the one writer of the record of this node's place in etcd.
type Membership struct {
	store     *store.Store
	data      etcddata.Dir
	snapshots *shelf
	// recovery is held while a snapshot is received or restored.
	recovery sync.Mutex

	mu   sync.Mutex
	wake func()
	// changed is closed, and replaced, when the record changes.
	changed chan struct{}
	// intents counts the intents to leave, and refusal is why the last was dropped.
	intents int
	refusal error
	faults  faults
	// restarted is the ID of the learner that hurryLearner has had restarted.
	restarted string
}

// NewMembership returns the keeper of the record in a store.
func NewMembership(disk *store.Store) *Membership {
	return &Membership{
		store: disk, data: etcddata.Dir{Path: paths.EtcdData, Owner: render.EtcdUID}, snapshots: newShelf(SnapshotDir),
		wake: func() {}, changed: make(chan struct{}),
	}
}

// update changes the record, and returns it as it then is.
func (m *Membership) update(change func(*resources.Membership) error) (resources.Membership, error) {
	m.mu.Lock()
	defer m.mu.Unlock()

	var before resources.Membership
	stored, err := membershipEntry.Load(m.store)
	if err != nil {
		return before, err
	}
	if stored != nil {
		before = *stored
	}
	record := before
	if err := observeData(&record, m.data.HasData()); err != nil {
		return before, err
	}
	if err := change(&record); err != nil || reflect.DeepEqual(record, before) {
		return before, err
	}
	if reflect.ValueOf(record).IsZero() {
		err = membershipEntry.Remove(m.store)
	} else {
		err = membershipEntry.Save(m.store, record)
	}
	if err != nil {
		return before, err
	}
	close(m.changed)
	m.changed = make(chan struct{})
	m.wake()
	return record, nil
}

// observeData squares a record with the disk.
func observeData(record *resources.Membership, hasData bool) error {
	switch {
	case hasData && record.Origin == nil:
		return errForeignData
	case !hasData && record.HasData && !record.Left && !record.Leaving:
		*record = resources.Membership{Peers: record.Peers}
	default:
		record.HasData = hasData
	}
	return nil
}

func (m *Membership) current() (resources.Membership, error) {
	return m.update(func(*resources.Membership) error { return nil })
}

// amend changes the record, unless the membership that was seen has since ended.
func (m *Membership) amend(seen resources.Membership, change func(*resources.Membership)) error {
	_, err := m.update(func(record *resources.Membership) error {
		if !record.Left && reflect.DeepEqual(record.Origin, seen.Origin) {
			change(record)
		}
		return nil
	})
	return err
}

// await returns once the record satisfies done.
func (m *Membership) await(ctx context.Context, done func(resources.Membership) bool) (resources.Membership, error) {
	for {
		m.mu.Lock()
		changed := m.changed
		m.mu.Unlock()
		record, err := m.current()
		if err != nil || done(record) {
			return record, err
		}
		select {
		case <-ctx.Done():
			return record, ctx.Err()
		case <-changed:
		}
	}
}

// Conflict refuses to make a control plane of a host with another cluster's etcd.
func (m *Membership) Conflict(_ *render.Node, next render.Node, findings *config.Findings) {
	if _, err := m.current(); next.ControlPlane != nil && errors.Is(err, errForeignData) {
		findings.Refuse("machine.type", "%v", err)
	}
}

// Forget sets the stopped member's data aside, and drops the record. A node that
// is still configured as a control plane then joins again.
func (m *Membership) Forget() error {
	_, err := m.update(func(record *resources.Membership) error {
		*record = resources.Membership{}
		return errors.Join(m.data.SetAside(), m.data.Unstage(), m.store.Remove(uploadEntry))
	})
	if errors.Is(err, errForeignData) {
		return nil
	}
	return err
}
