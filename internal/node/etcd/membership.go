package etcd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	talosetcd "github.com/siderolabs/talos/pkg/machinery/resources/etcd"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/etcdclient"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/reconcile"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/store"
)

const membershipEntry store.Entry[resources.Membership] = "etcd-membership"

var errForeignData = fmt.Errorf("%s holds etcd data that this node did not create; move it away", paths.EtcdData)

// Membership is the one writer of the record of this node's place in etcd.
type Membership struct {
	store *store.Store

	mu   sync.Mutex
	wake func()
}

// NewMembership returns the keeper of the record in a store.
func NewMembership(disk *store.Store) *Membership { return &Membership{store: disk, wake: func() {}} }

// update changes the record, and returns it as it then is.
func (m *Membership) update(change func(*resources.Membership) error) (resources.Membership, error) {
	m.mu.Lock()
	defer m.mu.Unlock()

	var record resources.Membership
	stored, err := membershipEntry.Load(m.store)
	if err != nil {
		return record, err
	}
	if stored != nil {
		record = *stored
	}
	before := record
	if err := change(&record); err != nil || record == before {
		return before, err
	}
	defer m.wake()
	return record, membershipEntry.Save(m.store, record)
}

// observeData squares a record with the disk.
func observeData(record *resources.Membership, hasData bool) error {
	switch {
	case hasData && record.Origin == nil:
		return errForeignData
	case !hasData && record.HasData:
		*record = resources.Membership{}
	default:
		record.HasData = hasData
	}
	return nil
}

func (m *Membership) current() (resources.Membership, error) {
	return m.update(func(record *resources.Membership) error { return observeData(record, hasData()) })
}

// Conflict refuses to make a control plane of a host with another cluster's etcd.
func (m *Membership) Conflict(_ *render.Node, next render.Node, findings *config.Findings) {
	if _, err := m.current(); next.ControlPlane != nil && errors.Is(err, errForeignData) {
		findings.Refuse("machine.type", "%v", err)
	}
}

// Bootstrap records that this control plane founds the cluster, unless it or a
// control plane that it knows of has etcd already.
func (m *Membership) Bootstrap(ctx context.Context, r resources.Reader) error {
	node := resources.ControlPlane(r)
	if node == nil {
		return errors.New("only a control plane can be bootstrapped")
	}
	spec := node.EtcdSpec()
	if len(spec.AdvertisedAddresses) == 0 {
		return errors.New("this host has no address for etcd; see 'talosctl get diagnostics'")
	}
	if running := etcdclient.Serving(ctx, node.ControlPlane.Etcd.CA, peerHosts(r, node)); len(running) > 0 {
		return fmt.Errorf("%w: etcd runs on %s, and this node joins it by itself", resources.ErrBootstrapped, running[0])
	}
	if err := ctx.Err(); err != nil {
		return err
	}

	origin := &render.EtcdOrigin{Token: rand.Text()}
	for _, url := range render.EtcdPeerURLs(spec) {
		origin.Peers = append(origin.Peers, spec.Name+"="+url)
	}
	return m.begin(resources.Membership{Origin: origin, Voting: true})
}

// begin records a membership, if there is none.
func (m *Membership) begin(fresh resources.Membership) error {
	_, err := m.update(func(record *resources.Membership) error {
		if err := observeData(record, hasData()); err != nil {
			return err
		}
		if record.Origin != nil {
			return fmt.Errorf("%w: this node is a member of etcd", resources.ErrBootstrapped)
		}
		*record = fresh
		return nil
	})
	return err
}

// peerHosts returns the control planes other than this one.
func peerHosts(r resources.Reader, node *render.Node) []string {
	own := node.Names()
	return slices.DeleteFunc(resources.ControlPlaneHosts(r), func(host string) bool { return slices.Contains(own, host) })
}

// Controller joins a running cluster, and sees the member through to a vote.
func (m *Membership) Controller() reconcile.Controller {
	return reconcile.Controller{
		Name:      "etcd-membership",
		Service:   render.EtcdService,
		Inputs:    resources.NodeAnd(resources.Endpoints, program, serviceStatus),
		Outputs:   []resources.Ref{resources.EtcdMembership, resources.EtcdMember},
		Reconcile: m.reconcile,
	}
}

var joinRetry = reconcile.Backoff{First: 100 * time.Millisecond, Longest: time.Second}

func (m *Membership) reconcile(ctx context.Context, p *reconcile.Pass) error {
	m.mu.Lock()
	m.wake = p.Wake
	m.mu.Unlock()

	node := resources.ControlPlane(p)
	if node == nil {
		return nil
	}
	record, err := m.current()
	if err != nil {
		return err
	}
	resources.EtcdMembership.Put(p, record)

	spec := node.EtcdSpec()
	self := member{Name: spec.Name, PeerURLs: render.EtcdPeerURLs(spec), CA: node.ControlPlane.Etcd.CA, Peers: peerHosts(p, node)}
	switch status := serviceStatus.Get(p); {
	case len(self.PeerURLs) == 0:
		p.Unfinished(reconcile.Waiting("an address for etcd"))
	case record.Origin != nil && status != nil && status.State == resources.Running:
		p.Unfinished(m.settle(p, self, record))
	case record.Origin != nil:
	case node.Type == machine.TypeInit && m.Bootstrap(ctx, p) == nil:
	case program.Get(p) == nil:
		// A learner that cannot start would block every other join.
		p.Unfinished(reconcile.Waiting("the etcd program"))
	default:
		p.Unfinished(m.join(p, self))
	}
	return nil
}

func (m *Membership) join(p *reconcile.Pass, self member) error {
	_, err := p.Go(reconcile.Task{Name: "join", Key: self, Retry: joinRetry, Work: func(ctx context.Context, _ func()) error {
		origin, err := self.join(ctx)
		if err != nil {
			return err
		}
		return m.begin(resources.Membership{Origin: origin})
	}})
	if err == nil || errors.Is(err, errNoCluster) {
		return reconcile.Waiting("'talosctl bootstrap' on one control plane, or a running etcd to join")
	}
	return fmt.Errorf("join etcd: %w", err)
}

func (m *Membership) settle(p *reconcile.Pass, self member, record resources.Membership) error {
	self.Peers = append(originHosts(record.Origin), self.Peers...)
	done, err := p.Go(reconcile.Task{Name: "settle", Key: self.PeerURLs, Retry: joinRetry, Work: func(ctx context.Context, _ func()) error {
		id, err := self.settle(ctx)
		if err != nil {
			return err
		}
		_, err = m.update(func(record *resources.Membership) error {
			record.Voting, record.ID = record.Origin != nil, talosetcd.FormatMemberID(id)
			return nil
		})
		return err
	}})
	if record.ID != "" {
		resources.EtcdMember.Put(p, talosetcd.MemberSpec{MemberID: record.ID})
	}
	switch {
	case done:
		return nil
	case record.Voting:
		return reconcile.Waiting("etcd to answer")
	case err != nil:
		return reconcile.Waiting("this etcd learner to be promoted (%v)", err)
	default:
		return reconcile.Waiting("this etcd learner to be promoted")
	}
}
