package etcd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	talosetcd "github.com/siderolabs/talos/pkg/machinery/resources/etcd"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/etcdclient"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// diagnoseAfter is how long a join must be blocked, or the quorum lost, before it becomes a
// Diagnostic. Members that are just starting cause both for a moment.
const diagnoseAfter = 5 * time.Second

// joinRetry is short because members join one at a time, so each delay adds to all later joins.
var joinRetry = reconcile.Backoff{First: 100 * time.Millisecond, Longest: 400 * time.Millisecond}

// Controller acts on the record: it joins a running cluster, gets the learner promoted, and removes
// the member when it leaves.
func (m *Membership) Controller() reconcile.Controller {
	return reconcile.Controller{
		Name:      "etcd-membership",
		Service:   render.EtcdService,
		Inputs:    resources.NodeAnd(resources.Endpoints, resources.Boot, resources.Intent, resources.APICerts, program, serviceSpec, serviceStatus),
		Outputs:   []resources.Ref{resources.EtcdMembership, resources.EtcdMember, resources.Diagnostics},
		Reconcile: m.reconcile,
	}
}

func (m *Membership) reconcile(ctx context.Context, p *reconcile.Pass) error {
	m.mu.Lock()
	m.wake = p.Wake
	m.mu.Unlock()

	node := resources.ControlPlane(p)
	if node == nil {
		// With no config at all, the node's type is not known.
		if resources.Model.Get(p) != nil {
			p.Unfinished(m.asWorker(p))
		}
		return nil
	}
	self, current, err := m.self(p)
	if err != nil {
		return err
	}
	resources.EtcdMembership.Put(p, current.resource())
	if current.ID != "" && current.isMember() {
		resources.EtcdMember.Put(p, talosetcd.MemberSpec{MemberID: current.ID})
	}
	if !current.isMember() {
		m.report(faults{})
	}
	if current.Phase == resources.EtcdRemoved {
		diagnose(p, "etcd-removed", "this node has been removed from etcd", "reset it, or reboot it to join again")
	}

	switch status := serviceStatus.Get(p); {
	case current.keepsEtcdStopped():
		p.Unfinished(m.stayOut(p))
	case current.isLeaving():
		p.Unfinished(m.watch(p, self, current, status.IsHealthy()))
		p.Unfinished(m.leave(p, self, current))
	case resources.Intent.Get(p) != nil:
		// A node that is going down must not add a learner that never starts.
	case len(self.PeerURLs) == 0:
		p.Unfinished(reconcile.Waiting("an address for etcd"))
	case current.isMember():
		p.Unfinished(m.watch(p, self, current, status.IsHealthy()))
		if status != nil && status.State == resources.Running {
			p.Unfinished(m.promote(p, self, current))
		}
	// A node of type init bootstraps by itself. But if it remembers peers it has lost its data, and
	// must not found a second cluster.
	case node.Type == machine.TypeInit && len(current.Peers) == 0 && m.Bootstrap(ctx, p) == nil:
	case program.Get(p) == nil:
		// A learner that cannot start would block every other join.
		p.Unfinished(reconcile.Waiting("the etcd program"))
	default:
		p.Unfinished(m.join(p, self, current))
	}
	return nil
}

// persistentBlock is a blockedError that is not transient, and is published as a Diagnostic.
type persistentBlock struct{ blockedError }

func (m *Membership) join(p *reconcile.Pass, self member, current record) error {
	lastUnblocked := time.Now()
	_, err := p.Go(reconcile.Task{Name: "join", Key: []any{self, current.SameNameID}, Retry: joinRetry, Work: func(ctx context.Context, _ func()) error {
		added, err := self.join(ctx, current.SameNameID)
		blocked, isBlocked := errors.AsType[blockedError](err)
		switch {
		case err == nil:
			return m.apply(added)
		case !isBlocked:
			lastUnblocked = time.Now()
			return err
		case blocked.sameNameID != "":
			return errors.Join(persistentBlock{blocked}, m.apply(sameNameSeen{blocked.sameNameID}))
		case time.Since(lastUnblocked) > diagnoseAfter:
			return persistentBlock{blocked}
		default:
			return reconcile.Waiting("etcd to be ready for another member")
		}
	}})
	if blocked, ok := errors.AsType[persistentBlock](err); ok {
		diagnose(p, "etcd-join", "this node cannot join etcd: "+blocked.reason, blocked.remedy)
	}
	switch {
	case err == nil, errors.Is(err, etcdclient.ErrNoAnswer):
		return reconcile.Waiting("'talosctl bootstrap' on one control plane, or a running etcd to join")
	case reconcile.IsWaiting(err):
		return err
	default:
		return fmt.Errorf("join etcd: %w", err)
	}
}

func (m *Membership) promote(p *reconcile.Pass, self member, current record) error {
	done, err := p.Go(reconcile.Task{Name: "promote", Key: []any{self.PeerURLs, current.Origin, current.Peers, current.ID == ""}, Retry: joinRetry, Work: func(ctx context.Context, _ func()) error {
		header, err := self.promote(ctx)
		if err != nil {
			return err
		}
		return m.apply(promoted{of: current.Origin, id: talosetcd.FormatMemberID(header.MemberId), cluster: talosetcd.FormatMemberID(header.ClusterId)})
	}})
	switch {
	case done:
		return nil
	case current.Phase != resources.EtcdLearner:
		return reconcile.Waiting("etcd to answer")
	case err != nil:
		return reconcile.Waiting("this etcd learner to be promoted (%v)", err)
	default:
		return reconcile.Waiting("this etcd learner to be promoted")
	}
}
