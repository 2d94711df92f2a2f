package discovery

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/resources/cluster"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"

	"github.com/tholepin/thole/internal/resources"
)

// source is where a record comes from. For a registry it is also the ID prefix of its
// RawAffiliates.
type source string

const (
	fromSelf       source = "local"
	fromKubernetes source = "k8s"
	fromService    source = "service"
)

// origin identifies a record. Key is a Node's name, or a node ID at the discovery service.
type origin struct {
	Source source `json:"source"`
	Key    string `json:"key"`
}

type record struct {
	origin
	Affiliate cluster.AffiliateSpec `json:"affiliate"`
	arrival   uint64
}

// directory indexes the records of all sources, and rewrites only the resources that a change
// affects.
type directory struct {
	records  map[origin]*record
	arrivals uint64
	// byID has the records of each affiliate, oldest first.
	byID map[string][]*record
	// byName has the IDs of the affiliates with each name, and nameOf the reverse.
	byName        map[string][]string
	nameOf        map[string]string
	controlPlanes map[string][]netip.Addr

	dirty map[string]bool
	// revision counts the changes of records.
	revision uint64
}

func newDirectory() *directory {
	return &directory{
		records: map[origin]*record{}, byID: map[string][]*record{}, byName: map[string][]string{}, nameOf: map[string]string{},
		controlPlanes: map[string][]netip.Addr{}, dirty: map[string]bool{},
	}
}

func (d *directory) set(at origin, a cluster.AffiliateSpec) {
	switch known := d.records[at]; {
	case known != nil && reflect.DeepEqual(known.Affiliate, a):
		return
	case known != nil && known.Affiliate.NodeID == a.NodeID:
		known.Affiliate = a
	default:
		d.delete(at)
		d.arrivals++
		d.records[at] = &record{origin: at, Affiliate: a, arrival: d.arrivals}
		d.byID[a.NodeID] = append(d.byID[a.NodeID], d.records[at])
	}
	d.touch(a.NodeID)
}

func (d *directory) delete(at origin) {
	if known := d.records[at]; known != nil {
		delete(d.records, at)
		without(d.byID, known.Affiliate.NodeID, known)
		d.touch(known.Affiliate.NodeID)
	}
}

func (d *directory) touch(id string) {
	d.dirty[id] = true
	d.revision++
}

func without[T comparable](index map[string][]T, key string, item T) {
	if index[key] = slices.DeleteFunc(index[key], func(other T) bool { return other == item }); len(index[key]) == 0 {
		delete(index, key)
	}
}

// keys returns the keys of one source's records.
func (d *directory) keys(from source) map[string]bool {
	keys := map[string]bool{}
	for at := range d.records {
		if at.Source == from {
			keys[at.Key] = true
		}
	}
	return keys
}

// remote returns the registries' records, oldest first.
func (d *directory) remote() []*record {
	all := slices.SortedFunc(maps.Values(d.records), func(a, b *record) int { return cmp.Compare(a.arrival, b.arrival) })
	return slices.DeleteFunc(all, func(r *record) bool { return r.Source == fromSelf })
}

// first returns the record that counts for a node ID in one source. That is the oldest, so that a
// Node cannot take over another by copying its ID.
func (d *directory) first(id string, from source) *record {
	if i := slices.IndexFunc(d.byID[id], func(r *record) bool { return r.Source == from }); i >= 0 {
		return d.byID[id][i]
	}
	return nil
}

// merged combines the records of a node ID, or returns nil if there are none. For this node, the
// registries' records are ignored.
func (d *directory) merged(id string) *cluster.AffiliateSpec {
	if local := d.first(id, fromSelf); local != nil {
		return &local.Affiliate
	}
	inKubernetes, inService := d.first(id, fromKubernetes), d.first(id, fromService)
	if inKubernetes != nil && inService != nil {
		merged := inKubernetes.Affiliate.DeepCopy()
		merged.Merge(&inService.Affiliate)
		return &merged
	}
	if only := cmp.Or(inKubernetes, inService); only != nil {
		return &only.Affiliate
	}
	return nil
}

// publish writes what has changed since it was last called.
func (d *directory) publish(w resources.Writer) {
	names := map[string]bool{}
	for id := range d.dirty {
		if before, had := d.nameOf[id]; had {
			names[before] = true
			without(d.byName, before, id)
			delete(d.nameOf, id)
		}
		if a := d.publishAffiliate(w, id); a != nil && a.Nodename != "" {
			names[a.Nodename] = true
			d.byName[a.Nodename], d.nameOf[id] = append(d.byName[a.Nodename], id), a.Nodename
		}
	}
	// Allocate a new map: a cleared one keeps the size of the largest burst, and every later range
	// would pay for it.
	d.dirty = map[string]bool{}

	controlPlanesChanged := false
	for name := range names {
		before, was := d.controlPlanes[name]
		if member := d.publishMember(w, name); member != nil && member.MachineType.IsControlPlane() {
			d.controlPlanes[name] = member.Addresses
			resources.ControlPlaneMembers.ID(name).Put(w, *member)
		} else if was {
			delete(d.controlPlanes, name)
			resources.ControlPlaneMembers.ID(name).Remove(w)
		}
		controlPlanesChanged = controlPlanesChanged || !slices.Equal(before, d.controlPlanes[name])
	}
	if controlPlanesChanged {
		d.publishControlPlanes(w)
	}
}

func (d *directory) publishAffiliate(w resources.Writer, id string) *cluster.AffiliateSpec {
	for _, from := range []source{fromKubernetes, fromService} {
		if raw, r := resources.RawAffiliates.ID(string(from)+"/"+id), d.first(id, from); r != nil {
			raw.Put(w, r.Affiliate)
		} else {
			raw.Remove(w)
		}
	}

	var nodes []string
	for _, r := range d.byID[id] {
		if r.Source != fromService {
			nodes = append(nodes, r.Affiliate.Nodename)
		}
	}
	if diagnostic := resources.Diagnostics.ID("node-id-shared-" + id); len(nodes) > 1 {
		diagnostic.Put(w, runtime.DiagnosticSpec{
			Message: fmt.Sprintf("Nodes %q have the same node ID, and only one of them is a member", nodes),
			Details: []string{"delete the Node that a renamed host left behind, or reset the host that was cloned"},
		})
	} else {
		diagnostic.Remove(w)
	}

	a := d.merged(id)
	if a == nil {
		resources.Affiliates.ID(id).Remove(w)
	} else {
		resources.Affiliates.ID(id).Put(w, *a)
	}
	return a
}

// publishMember decides which affiliate is the Member with a name: this node, else the one in the
// Kubernetes registry, else the newest, because a reinstalled host leaves its old record at the
// discovery service.
func (d *directory) publishMember(w resources.Writer, name string) *cluster.MemberSpec {
	ids, diagnostic := d.byName[name], resources.Diagnostics.ID("node-name-taken-"+name)
	if len(ids) == 0 {
		resources.Members.ID(name).Remove(w)
		diagnostic.Remove(w)
		return nil
	}
	rank := func(id string) []uint64 {
		has := func(from source) uint64 {
			if d.first(id, from) == nil {
				return 0
			}
			return 1
		}
		return []uint64{has(fromSelf), has(fromKubernetes), d.byID[id][0].arrival}
	}
	a := d.merged(slices.MaxFunc(ids, func(x, y string) int { return slices.Compare(rank(x), rank(y)) }))
	member := cluster.MemberSpec{
		NodeID: a.NodeID, Addresses: a.Addresses, Hostname: a.Hostname, MachineType: a.MachineType, OperatingSystem: a.OperatingSystem, ControlPlane: a.ControlPlane,
	}
	resources.Members.ID(name).Put(w, member)

	if nameConflicts := d.nameConflicts(*a, ids); len(nameConflicts) > 0 {
		diagnostic.Put(w, runtime.DiagnosticSpec{Message: fmt.Sprintf("another host is also called %s; give one of the two another name", name), Details: nameConflicts})
	} else {
		diagnostic.Remove(w)
	}
	return &member
}

// nameConflicts describes the other hosts that use this node's name. A record that shares one of
// this node's addresses is assumed to be an earlier installation on the same host.
func (d *directory) nameConflicts(a cluster.AffiliateSpec, ids []string) (nameConflicts []string) {
	if d.first(a.NodeID, fromSelf) == nil {
		return nil
	}
	for _, id := range ids {
		other := d.merged(id)
		if id != a.NodeID && !slices.ContainsFunc(other.Addresses, func(addr netip.Addr) bool { return slices.Contains(a.Addresses, addr) }) {
			nameConflicts = append(nameConflicts, fmt.Sprintf("node ID %s, at %v", id, other.Addresses))
		}
	}
	slices.Sort(nameConflicts)
	return nameConflicts
}

func (d *directory) publishControlPlanes(w resources.Writer) {
	var lists [][]netip.Addr
	for _, name := range slices.Sorted(maps.Keys(d.controlPlanes)) {
		lists = append(lists, d.controlPlanes[name])
	}
	if output, addresses := resources.Endpoints.ID(k8s.ControlPlaneDiscoveredEndpointsID), union(lists...); len(addresses) > 0 {
		output.Put(w, k8s.EndpointSpec{Addresses: addresses})
	} else {
		output.Remove(w)
	}
}
