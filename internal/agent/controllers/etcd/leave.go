package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/resources"
)

const stopPoll = time.Second

// CanLeave returns why this node's leaving would cost etcd its quorum, or nil. The
// error for a cluster's last member is resources.ErrSoleMember.
func (m *Membership) CanLeave(ctx context.Context, r resources.Reader) error {
	if resources.ControlPlane(r) == nil {
		return nil
	}
	self, current, err := m.self(r)
	if err != nil || !current.isMember() {
		return err
	}
	memberList, err := self.memberList(ctx)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(memberList.Members, self.is)
	if i < 0 {
		return nil
	}
	return checkRemoval(memberList.Members[i], memberList.Members, self.unreachable(ctx, memberList.Members))
}

// Leave records that this node leaves etcd, if CanLeave allows it, and returns when etcd has
// stopped and its data is set aside. If the context ends first, the node still leaves. It does not
// rejoin until its next boot, or until it has been a worker.
func (m *Membership) Leave(ctx context.Context, r resources.Reader) error {
	if resources.ControlPlane(r) == nil {
		return nil
	}
	current, err := m.current()
	if err == nil && !current.isLeaving() {
		err = m.CanLeave(ctx, r)
	}
	if err != nil {
		return err
	}
	m.mu.Lock()
	m.refusal = nil
	m.leaveRequests++
	m.wake()
	m.mu.Unlock()
	if err := m.apply(leaveRequested{}); err != nil {
		return err
	}

	current, err = m.await(ctx, func(r record) bool { return !r.isLeaving() && (!r.isOut() || !r.HasData) })
	if err != nil || current.isOut() {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return cmp.Or(m.refusal, fmt.Errorf("the membership changed to %s before the node had left; try again", current.Phase))
}

// leave removes the local member from the cluster. It drops the request if the removal would by now
// cost the quorum.
func (m *Membership) leave(p *reconcile.Pass, self member, current record) error {
	m.mu.Lock()
	request := m.leaveRequests
	m.mu.Unlock()
	_, err := p.Go(reconcile.Task{Name: "leave", Key: []any{self, current.Origin, request}, Retry: joinRetry, Work: func(ctx context.Context, _ func()) error {
		switch err := m.removeSelf(ctx, self, current); {
		case errors.Is(err, errCostsQuorum), errors.Is(err, resources.ErrSoleMember):
			m.mu.Lock()
			m.refusal = err
			m.mu.Unlock()
			return m.apply(leaveRefused{of: current.Origin})
		case err != nil:
			return err
		default:
			return m.apply(unlisted{of: current.Origin})
		}
	}})
	if err != nil {
		return fmt.Errorf("leave etcd: %w", err)
	}
	return reconcile.Waiting("etcd to remove this member")
}

func (m *Membership) removeSelf(ctx context.Context, self member, current record) error {
	memberList, err := self.memberList(ctx)
	i := slices.IndexFunc(memberList.Members, self.is)
	if i < 0 {
		return err
	}
	// Store the peers first: once this member is removed, only they can confirm it.
	if err := m.apply(listed{of: current.Origin, peers: self.otherHosts(memberList.Members)}); err != nil {
		return err
	}
	// If the leadership transfer fails, the other members elect a leader instead.
	_, _ = self.forfeit(ctx)
	return self.remove(ctx, memberList.Members, memberList.Members[i])
}

// stayOut handles the phases in which etcd must not run. It waits for etcd to stop, and then
// applies the stopped event.
func (m *Membership) stayOut(p *reconcile.Pass) error {
	spec, status := serviceSpec.Get(p), serviceStatus.Get(p)
	if spec == nil || spec.Want != resources.Stopped || status == nil || status.State != resources.Finished {
		return reconcile.Waiting("etcd to stop")
	}
	var event stopped
	if boot := resources.Boot.Get(p); boot != nil {
		event.boot = boot.ID
	}
	return cmp.Or(m.apply(event), reconcile.Waiting("a reboot or reset, as this node has left etcd"))
}

// asWorker clears the record of a node that has left etcd and become a worker, so that it joins
// afresh if it becomes a control plane again.
func (m *Membership) asWorker(p *reconcile.Pass) error {
	current, err := m.current()
	// A worker may share its host with another etcd.
	if errors.Is(err, errForeignData) {
		return nil
	}
	if err != nil || !current.isOut() {
		return err
	}
	// A worker publishes no status for etcd, so look for the process itself.
	if current.HasData {
		if flags, err := m.runningFlags(); err != nil || flags != nil {
			p.After(stopPoll)
			return cmp.Or(err, reconcile.Waiting("etcd to stop"))
		}
	}
	return m.apply(demoted{})
}
