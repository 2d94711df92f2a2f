package discovery

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"go.uber.org/zap"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/discovery"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/resources"
)

const (
	membersEntry store.Entry[storedMembers] = "members"
	// saveGap, for each record, spaces the saves so that their cost for a change
	// does not grow with the cluster.
	saveGap = 20 * time.Millisecond
	// serviceGrace is how long a record outlives a snapshot that lacks it. A
	// service that has restarted knows only the nodes that have reconnected.
	serviceGrace = 2 * time.Minute
)

type storedMembers struct {
	ClusterID string    `json:"clusterId"`
	Records   []*record `json:"records"`
}

// members turns what the registries say into Affiliates and Members.
type members struct {
	disk    *store.Store
	nodes   *kube.Nodes
	changes *kube.Subscription[kube.Node]
	inbox   *inbox
	now     func() time.Time

	directory *directory
	loaded    bool
	saved     uint64
	savedAt   time.Time

	pulling pulling
	// unlisted are the Nodes that have a record, and have not been listed yet.
	unlisted  map[string]bool
	malformed map[string]bool
	// unconfirmed are the records that the service's snapshot lacked.
	unconfirmed map[string]bool
	confirmBy   time.Time
	useService  bool
}

// pulling is what every Node must be read again for, when it changes.
type pulling struct {
	on   bool
	self string
}

func membersController(disk *store.Store, nodes *kube.Nodes, inbox *inbox, now func() time.Time) reconcile.Controller {
	m := &members{
		disk: disk, nodes: nodes, changes: nodes.Subscribe(relevant), inbox: inbox, now: now,
		directory: newDirectory(), unlisted: map[string]bool{}, malformed: map[string]bool{},
	}
	return reconcile.Controller{
		Name:   "members",
		Inputs: resources.NodeAnd(resources.LocalAffiliate),
		Outputs: []resources.Ref{
			resources.RawAffiliates, resources.Affiliates, resources.Members, resources.ControlPlaneMembers, resources.Endpoints, resources.Diagnostics, resources.MembersLoaded,
		},
		Incremental: true,
		Reconcile:   m.reconcile,
	}
}

func (m *members) reconcile(_ context.Context, p *reconcile.Pass) error {
	node, local := resources.Node(p), resources.LocalAffiliate.Get(p)
	var (
		settings config.Discovery
		pull     pulling
	)
	if node != nil {
		settings, pull = node.Discovery, pulling{on: node.Discovery.Kubernetes, self: node.Name()}
	}
	if settings.Enabled && local == nil {
		return reconcile.Waiting("the local affiliate")
	}

	if settings.Enabled && !m.loaded {
		// The registries will tell again what a damaged file held.
		if err := m.load(node.Cluster.ID); err != nil {
			p.Log.Warn("starting without the last known members", zap.Error(err))
		}
	}
	var selfID string
	if settings.Enabled {
		selfID = local.Affiliate.NodeID
		m.directory.set(origin{Source: fromSelf}, local.Affiliate)
	} else {
		m.directory.delete(origin{Source: fromSelf})
	}
	m.readNodes(p, pull)
	m.readService(p, settings.Service != "", selfID)
	m.directory.publish(p)

	if !settings.Enabled {
		m.loaded = false
		resources.MembersLoaded.Remove(p)
		return membersEntry.Remove(m.disk)
	}
	resources.MembersLoaded.Put(p, resources.Milestone{})
	return m.save(p, node.Cluster.ID)
}

func (m *members) load(clusterID string) error {
	// The next steps then drop the records of a registry that is off.
	m.loaded, m.pulling, m.useService = true, pulling{}, true
	stored, err := membersEntry.Load(m.disk)
	if stored == nil || stored.ClusterID != clusterID {
		return err
	}
	for _, r := range stored.Records {
		if r != nil {
			m.directory.set(r.origin, r.Affiliate)
		}
	}
	return nil
}

func (m *members) save(p *reconcile.Pass, clusterID string) error {
	if m.saved == m.directory.revision {
		return nil
	}
	if left := m.savedAt.Add(time.Duration(len(m.directory.records)) * saveGap).Sub(m.now()); left > 0 {
		p.After(left)
		return nil
	}
	if err := membersEntry.Save(m.disk, storedMembers{ClusterID: clusterID, Records: m.directory.remote()}); err != nil {
		return fmt.Errorf("store the members: %w", err)
	}
	m.saved, m.savedAt = m.directory.revision, m.now()
	return nil
}

// readNodes is the pull of the Kubernetes registry.
func (m *members) readNodes(p *reconcile.Pass, pull pulling) {
	names := m.changes.Take(p.Wake)
	if pull != m.pulling {
		m.pulling = pull
		maps.Copy(names, m.directory.keys(fromKubernetes))
		maps.Copy(names, m.malformed)
		for _, node := range m.nodes.All() {
			names[node.Name] = true
		}
	}
	if len(m.unlisted) > 0 && m.nodes.Complete() {
		maps.Copy(names, m.unlisted)
		m.unlisted = map[string]bool{}
	}

	for name := range names {
		node, exists := m.nodes.Get(name)
		switch {
		case !pull.on || name == pull.self:
			node = kube.Node{}
		case !exists && !m.nodes.Complete():
			m.unlisted[name] = true
			continue
		}
		a, problems := affiliateOf(node)
		if at := (origin{fromKubernetes, name}); a.NodeID == "" {
			m.directory.delete(at)
		} else {
			m.directory.set(at, a)
		}

		if diagnostic := resources.Diagnostics.ID("node-annotations-" + name); len(problems) > 0 {
			m.malformed[name] = true
			diagnostic.Put(p, runtime.DiagnosticSpec{Message: fmt.Sprintf("Node %s has a malformed annotation: %s", name, problems[0]), Details: problems[1:]})
		} else if m.malformed[name] {
			delete(m.malformed, name)
			diagnostic.Remove(p)
		}
	}
}

func (m *members) readService(p *reconcile.Pass, on bool, selfID string) {
	updates := m.inbox.take(p.Wake)
	switch {
	case on:
		for _, update := range updates {
			m.apply(update, selfID)
		}
	case m.useService:
		m.unconfirmed, m.confirmBy = m.directory.keys(fromService), time.Time{}
	}
	m.useService = on

	if len(m.unconfirmed) == 0 {
		return
	}
	if left := m.confirmBy.Sub(m.now()); left > 0 {
		p.After(left)
		return
	}
	for id := range m.unconfirmed {
		m.directory.delete(origin{fromService, id})
	}
	m.unconfirmed = nil
}

func (m *members) apply(update discovery.Update, selfID string) {
	if update.Snapshot {
		m.unconfirmed, m.confirmBy = m.directory.keys(fromService), m.now().Add(serviceGrace)
	}
	for _, id := range update.Deleted {
		// Of an unconfirmed record, only the endpoints that others saw may be back yet.
		if !m.unconfirmed[id] {
			m.directory.delete(origin{fromService, id})
		}
	}
	for _, a := range update.Affiliates {
		if a.NodeID != selfID {
			m.directory.set(origin{fromService, a.NodeID}, a)
			delete(m.unconfirmed, a.NodeID)
		}
	}
}
