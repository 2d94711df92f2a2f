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
	// saveGap, times the number of records, is the least time between two saves. That keeps the
	// average cost of saving from growing with the cluster.
	saveGap = 20 * time.Millisecond
	// serviceGrace is how long a record is kept after the discovery service's full list omits it. A
	// service that has restarted knows only the nodes that have reconnected so far.
	serviceGrace = 2 * time.Minute
)

type storedMembers struct {
	ClusterID string    `json:"clusterId"`
	Records   []*record `json:"records"`
}

// members turns the registries' records into Affiliates and Members.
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

	pullSettings pullSettings
	// unlisted names the Nodes that were missing while the list of Nodes was incomplete. They are
	// checked again once it is complete.
	unlisted  map[string]bool
	malformed map[string]bool
	// unconfirmed has the IDs that the service's last full list omitted. Their records are dropped
	// at confirmBy.
	unconfirmed map[string]bool
	confirmBy   time.Time
	useService  bool
}

// pullSettings say how the Kubernetes registry is read. When they change, every Node is read again.
type pullSettings struct {
	on   bool
	self string
}

func membersController(disk *store.Store, nodes *kube.Nodes, inbox *inbox, now func() time.Time) reconcile.Controller {
	m := &members{
		disk: disk, nodes: nodes, changes: nodes.Subscribe(relevantFields), inbox: inbox, now: now,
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
		pull     pullSettings
	)
	if node != nil {
		settings, pull = node.Discovery, pullSettings{on: node.Discovery.Kubernetes, self: node.Name()}
	}
	if settings.Enabled && local == nil {
		return reconcile.Waiting("the local affiliate")
	}

	if settings.Enabled && !m.loaded {
		// A damaged file is no reason to stop: the registries will send the records again.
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
	// Reset the settings, so that readNodes and readService drop the loaded records of a disabled
	// registry.
	m.loaded, m.pullSettings, m.useService = true, pullSettings{}, true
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

// readNodes updates the records of the Kubernetes registry from the Nodes that have changed.
func (m *members) readNodes(p *reconcile.Pass, pull pullSettings) {
	names := m.changes.Take(p.Wake)
	if pull != m.pullSettings {
		m.pullSettings = pull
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
		// A restarted discovery service may know a node only by the endpoints that others reported
		// for it, which looks like a deletion. Such a node stays until it announces itself again,
		// or until confirmBy.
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
