package etcd

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"time"

	talosetcd "github.com/siderolabs/talos/pkg/machinery/resources/etcd"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"

	"github.com/tholepin/thole/internal/host/etcdclient"
	"github.com/tholepin/thole/internal/reconcile"
	"github.com/tholepin/thole/internal/resources"
)

const (
	watchHealthy   = 15 * time.Second
	watchUnhealthy = 2 * time.Second
)

// faults are what is wrong with a member, and will not pass by itself.
type faults struct {
	alarms []string
	// otherCluster is a host on which a cluster runs that this member is no part of.
	otherCluster string
}

// watch keeps the record in step with what the cluster says of the member.
func (m *Membership) watch(p *reconcile.Pass, self member, record resources.Membership, healthy bool) error {
	period := watchUnhealthy
	if healthy {
		period = watchHealthy
	}
	_, err := p.Go(reconcile.Task{Name: "watch", Key: []any{self, record, healthy}, Work: func(ctx context.Context, working func()) error {
		for {
			if err := m.look(ctx, self, record, healthy); err != nil {
				return err
			}
			working()
			select {
			case <-ctx.Done():
				return nil
			case <-time.After(period):
			}
		}
	}})
	m.mu.Lock()
	found := m.faults
	m.mu.Unlock()
	found.publish(p)
	return err
}

func (m *Membership) look(ctx context.Context, self member, record resources.Membership, healthy bool) error {
	var found faults
	hosts := []string{etcdclient.Local}
	// An alarm makes a member unhealthy.
	if !healthy {
		hosts = append(hosts, self.Peers...)
		status, _ := etcdclient.StatusOf(ctx, self.CA, etcdclient.Local)
		found.alarms = alarmsIn(status.GetErrors())
	}
	roster, err := etcdclient.Agreed(ctx, self.CA, hosts)
	if ctx.Err() != nil {
		return nil
	}
	known := err == nil && record.ID != "" && record.Cluster != ""
	if known && talosetcd.FormatMemberID(roster.Cluster) != record.Cluster {
		known, found.otherCluster = false, roster.Host
	}

	m.mu.Lock()
	if !reflect.DeepEqual(m.faults, found) {
		m.faults = found
		m.wake()
	}
	m.mu.Unlock()
	if !known {
		return nil
	}
	return m.amend(record, func(record *resources.Membership) { self.follow(record, roster) })
}

// follow brings a record in line with the roster of the member's own cluster.
func (m member) follow(record *resources.Membership, roster etcdclient.Roster) {
	record.Peers = m.otherHosts(roster.Members)
	switch i := slices.IndexFunc(roster.Members, m.is); {
	case i < 0:
		record.Left, record.Removed, record.Leaving, record.Voting = true, !record.Leaving, false, false
	case roster.Members[i].IsLearner && roster.Members[i].Name == "":
		// etcd's first start fails unless it is told the members as they now are.
		record.Origin = m.originAmong(roster.Members)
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
	if f.otherCluster != "" {
		diagnose(w, "etcd-other-cluster", "this node's etcd data is of another cluster than the one on "+f.otherCluster,
			"if that one was recovered from a snapshot, reset this node with --graceful=false so that it joins")
	}
}

func diagnose(w resources.Writer, id, message, remedy string) {
	resources.Diagnostics.ID(id).Put(w, runtime.DiagnosticSpec{Message: message, Details: []string{remedy}})
}
