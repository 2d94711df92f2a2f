package etcd

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"time"

	talosetcd "github.com/siderolabs/talos/pkg/machinery/resources/etcd"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/etcdclient"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const (
	watchHealthy   = 15 * time.Second
	watchUnhealthy = 2 * time.Second
)

// faults are problems of a member that need an operator.
type faults struct {
	alarms []string
	// otherCluster is a host on which a cluster runs that this member is no part of.
	otherCluster string
	// split is set with otherCluster if this member's own cluster runs too.
	split  bool
	quorum *lostQuorum
}

// watch polls the cluster, updates the record from its member list, and publishes the member's
// faults.
func (m *Membership) watch(p *reconcile.Pass, self member, current record, healthy bool) error {
	period := watchUnhealthy
	if healthy {
		period = watchHealthy
	}
	certs := resources.APICerts.Get(p)
	_, err := p.Go(reconcile.Task{Name: "watch", Key: []any{self, current, healthy, certs}, Work: func(ctx context.Context, working func()) error {
		for quorumAt := time.Now(); ; {
			found, err := m.inspect(ctx, self, current, healthy)
			if err != nil || ctx.Err() != nil {
				return err
			}
			if found.quorum == nil {
				quorumAt = time.Now()
			} else if time.Since(quorumAt) < diagnoseAfter {
				found.quorum = nil
			}
			m.report(found)
			working()
			if found.split {
				// Tell the other cluster about this node, so that it reports the split too. A
				// failed call is repeated at the next poll.
				_, _ = self.announce(ctx, certs, m.election.id, found.otherCluster)
			}
			if reconcile.Pause(ctx, period) != nil {
				return nil
			}
		}
	}})
	m.mu.Lock()
	found := m.faults
	m.mu.Unlock()
	found.publish(p)
	return err
}

func (m *Membership) report(found faults) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !reflect.DeepEqual(m.faults, found) {
		m.faults = found
		m.wake()
	}
}

// inspect reads the member list from every known control plane, updates the record, and returns the
// faults that it finds.
func (m *Membership) inspect(ctx context.Context, self member, current record, healthy bool) (faults, error) {
	var found faults
	own, other := self.splitByCluster(etcdclient.QuorumMembersFromEach(ctx, self.CA, append([]string{etcdclient.Local}, self.Peers...)))
	if own != nil && self.ID != "" && self.Cluster != "" {
		if err := m.apply(self.eventFrom(*own, current.Origin)); err != nil {
			return found, err
		}
	}
	switch {
	case other != nil:
		found.otherCluster, found.split = other.Host, own != nil
	case own == nil:
		found.quorum = self.checkQuorum(ctx)
	}
	// An alarm makes a member unhealthy, so a healthy one need not be asked.
	if !healthy {
		status, _ := etcdclient.StatusOf(ctx, self.CA, etcdclient.Local)
		found.alarms = alarmsIn(status.GetErrors())
	}
	return found, nil
}

// splitByCluster returns the first member list of the member's own cluster, and the first of
// another. If its cluster ID is not known yet, any list counts as its own.
func (m member) splitByCluster(lists []etcdclient.MemberList) (own, other *etcdclient.MemberList) {
	for _, memberList := range slices.Backward(lists) {
		if m.Cluster == "" || m.Cluster == talosetcd.FormatMemberID(memberList.Cluster) {
			own = &memberList
		} else {
			other = &memberList
		}
	}
	return own, other
}

// eventFrom returns the event that says whether the cluster's member list has this member.
func (m member) eventFrom(memberList etcdclient.MemberList, origin *render.EtcdOrigin) event {
	peers := m.otherHosts(memberList.Members)
	switch i := slices.IndexFunc(memberList.Members, m.is); {
	case i < 0:
		return unlisted{of: origin, peers: peers}
	case memberList.Members[i].IsLearner && memberList.Members[i].Name == "":
		return listed{of: origin, peers: peers, firstStart: m.originAmong(memberList.Members)}
	default:
		return listed{of: origin, peers: peers}
	}
}

// alarmsIn returns the kinds of alarm among the errors of a member's status.
func alarmsIn(errors []string) []string {
	var alarms []string
	for _, text := range errors {
		if _, kind, ok := strings.Cut(text, "alarm:"); ok {
			alarms = append(alarms, strings.TrimSpace(kind))
		}
	}
	slices.Sort(alarms)
	return slices.Compact(alarms)
}

func (f faults) publish(w resources.Writer) {
	for _, alarm := range f.alarms {
		remedy := "reset the member that 'talosctl etcd alarm list' names, then run 'talosctl etcd alarm disarm'"
		if alarm == "NOSPACE" {
			remedy = "run 'talosctl etcd defrag' on each control plane or raise quota-backend-bytes in cluster.etcd.extraArgs, then run 'talosctl etcd alarm disarm'"
		}
		diagnose(w, "etcd-alarm-"+strings.ToLower(alarm), "etcd has raised the alarm "+alarm+", and takes no writes", remedy)
	}
	switch {
	case f.quorum != nil:
		f.quorum.publish(w)
	case f.split:
		diagnose(w, "etcd-split", "the control planes form two etcd clusters: this node is in one, and "+f.otherCluster+" in another",
			"choose the cluster to keep; 'talosctl etcd members' lists the nodes of each",
			"save the other with 'talosctl etcd snapshot', as what was written only to it will be lost",
			"reset the other's nodes with --graceful=false and give them their config again, so that they join")
	case f.otherCluster != "":
		diagnose(w, "etcd-other-cluster", "this node's etcd data is of another cluster than the one on "+f.otherCluster,
			"if that one was recovered from a snapshot, reset this node with --graceful=false so that it joins")
	}
}

func diagnose(w resources.Writer, id, message string, remedy ...string) {
	resources.Diagnostics.ID(id).Put(w, runtime.DiagnosticSpec{Message: message, Details: remedy})
}
