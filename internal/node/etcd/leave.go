package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tholepin/thole/internal/reconcile"
	"github.com/tholepin/thole/internal/resources"
)

// CanLeave returns why this node's leaving would cost etcd its quorum, or nil. The
// error for a cluster's last member is resources.ErrSoleMember.
func (m *Membership) CanLeave(ctx context.Context, r resources.Reader) error {
	if resources.ControlPlane(r) == nil {
		return nil
	}
	self, record, err := m.self(r)
	if err != nil || record.Origin == nil || record.Left {
		return err
	}
	roster, err := self.roster(ctx)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(roster.Members, self.is)
	if i < 0 {
		return nil
	}
	return checkRemoval(roster.Members[i], roster.Members, self.silent(ctx, roster.Members))
}

// Leave records that this node leaves etcd, if CanLeave lets it, and returns when
// etcd has stopped and its data is set aside. If the context ends first, the node
// still leaves. It stays out until its next boot.
func (m *Membership) Leave(ctx context.Context, r resources.Reader) error {
	if resources.ControlPlane(r) == nil {
		return nil
	}
	record, err := m.current()
	if err == nil && !record.Leaving {
		err = m.CanLeave(ctx, r)
	}
	if err != nil {
		return err
	}
	if _, err := m.update(func(record *resources.Membership) error {
		if record.Recovering {
			return errors.New("a recovery is under way")
		}
		record.Left = record.Left || record.Origin == nil
		if !record.Left && !record.Leaving {
			record.Leaving, m.refusal = true, nil
			m.intents++
		}
		return nil
	}); err != nil {
		return err
	}

	record, err = m.await(ctx, func(record resources.Membership) bool { return !record.Leaving && (!record.Left || !record.HasData) })
	if err != nil || record.Left {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.refusal
}

// leave carries out the intent, and drops it if it has come to cost the quorum.
func (m *Membership) leave(p *reconcile.Pass, self member, record resources.Membership) error {
	m.mu.Lock()
	intent := m.intents
	m.mu.Unlock()
	_, err := p.Go(reconcile.Task{Name: "leave", Key: []any{self, intent}, Retry: joinRetry, Work: func(ctx context.Context, _ func()) error {
		switch err := m.removeSelf(ctx, self, record); {
		case errors.Is(err, errCostsQuorum), errors.Is(err, resources.ErrSoleMember):
			return m.amend(record, func(record *resources.Membership) { record.Leaving, m.refusal = false, err })
		case err != nil:
			return err
		default:
			return m.amend(record, func(record *resources.Membership) { record.Leaving, record.Left, record.Voting = false, true, false })
		}
	}})
	if err != nil {
		return fmt.Errorf("leave etcd: %w", err)
	}
	return reconcile.Waiting("etcd to remove this member")
}

func (m *Membership) removeSelf(ctx context.Context, self member, record resources.Membership) error {
	roster, err := self.roster(ctx)
	i := slices.IndexFunc(roster.Members, self.is)
	if i < 0 {
		return err
	}
	// Once it is removed, only the others can tell this node so.
	if err := m.amend(record, func(record *resources.Membership) { record.Peers = self.otherHosts(roster.Members) }); err != nil {
		return err
	}
	// If this fails, the others hold an election instead.
	_, _ = self.forfeit(ctx)
	return self.remove(ctx, roster.Members, roster.Members[i])
}

// stayOut sets the data aside once etcd has stopped, and then either starts on a
// restored snapshot or waits for the next boot.
func (m *Membership) stayOut(p *reconcile.Pass) error {
	spec, status := serviceSpec.Get(p), serviceStatus.Get(p)
	if spec == nil || spec.Want != resources.Stopped || status == nil || status.State != resources.Finished {
		return reconcile.Waiting("etcd to stop")
	}
	var boot string
	if current := resources.Boot.Get(p); current != nil {
		boot = current.ID
	}
	_, err := m.update(func(record *resources.Membership) error {
		switch {
		case !record.Left:
			return nil
		case record.Recovering:
			*record = resources.Membership{Origin: record.Origin, Voting: true, HasData: true}
			return m.data.Install()
		case boot != "" && record.LeftIn != "" && record.LeftIn != boot:
			*record = resources.Membership{Peers: record.Peers}
		default:
			record.LeftIn, record.HasData = cmp.Or(record.LeftIn, boot), false
		}
		return m.data.SetAside()
	})
	return cmp.Or(err, reconcile.Waiting("a reboot or reset, as this node has left etcd"))
}
