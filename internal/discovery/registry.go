package discovery

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	serverpb "github.com/siderolabs/discovery-api/api/v1alpha1/server/pb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// registry is the server's store of records and watchers. It is safe for concurrent use.
type registry struct {
	limit int

	mu                  sync.Mutex
	clusters            map[string]*cluster
	affiliates, watches int
	arrivals            uint64
}

// cluster exists while it has an affiliate or a watcher.
type cluster struct {
	affiliates map[string]*affiliate
	watchers   map[*watcher]bool
}

// affiliate is one node's record. Its data and endpoints expire separately, because
// other nodes may add endpoints, and that must not keep a dead node listed.
type affiliate struct {
	id        string
	arrival   uint64
	data      ciphertext
	endpoints []ciphertext
}

type ciphertext struct {
	bytes   []byte
	expires time.Time
}

// watcher is one open watch. It collects the IDs that changed, not a queue of events,
// so that a slow client blocks no writer.
type watcher struct {
	clusterID string
	changed   map[string]bool
	wake      chan struct{}
}

func newRegistry(limit int) *registry {
	return &registry{limit: limit, clusters: map[string]*cluster{}}
}

func (r *registry) ensureCluster(clusterID string) *cluster {
	if r.clusters[clusterID] == nil {
		r.clusters[clusterID] = &cluster{affiliates: map[string]*affiliate{}, watchers: map[*watcher]bool{}}
	}
	return r.clusters[clusterID]
}

func (r *registry) dropIfUnused(clusterID string) {
	if c := r.clusters[clusterID]; len(c.affiliates) == 0 && len(c.watchers) == 0 {
		delete(r.clusters, clusterID)
	}
}

// update creates or refreshes a record: it replaces the data, unless data is empty,
// and adds the endpoints.
func (r *registry) update(clusterID, id string, data []byte, endpoints [][]byte, expires time.Time) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.ensureCluster(clusterID)
	defer r.dropIfUnused(clusterID)

	a := c.affiliates[id]
	if a == nil {
		if r.affiliates >= r.limit {
			return status.Errorf(codes.ResourceExhausted, "this discovery service has reached its limit of %d affiliates", r.limit)
		}
		r.affiliates++
		r.arrivals++
		a = &affiliate{id: id, arrival: r.arrivals}
		c.affiliates[id] = a
	}
	changed := false
	if len(data) > 0 {
		changed = !bytes.Equal(data, a.data.bytes)
		a.data = ciphertext{data, expires}
	}
	for _, endpoint := range endpoints {
		changed = a.addEndpoint(ciphertext{endpoint, expires}) || changed
	}
	if changed {
		r.notify(c, id)
	}
	return nil
}

// addEndpoint adds or refreshes an endpoint. A full list drops the one that would
// expire first, since refusing would lock out a node whose address keeps changing.
func (a *affiliate) addEndpoint(endpoint ciphertext) (added bool) {
	if i := slices.IndexFunc(a.endpoints, func(known ciphertext) bool { return bytes.Equal(known.bytes, endpoint.bytes) }); i >= 0 {
		if endpoint.expires.After(a.endpoints[i].expires) {
			a.endpoints[i] = endpoint
		}
		return false
	}
	if len(a.endpoints) == maxEndpoints {
		oldest := slices.MinFunc(a.endpoints, func(x, y ciphertext) int { return x.expires.Compare(y.expires) })
		a.endpoints = slices.DeleteFunc(a.endpoints, func(known ciphertext) bool { return bytes.Equal(known.bytes, oldest.bytes) })
	}
	a.endpoints = append(a.endpoints, endpoint)
	return true
}

func (r *registry) delete(clusterID, id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.remove(r.ensureCluster(clusterID), id)
	r.dropIfUnused(clusterID)
}

func (r *registry) remove(c *cluster, id string) {
	if c.affiliates[id] != nil {
		delete(c.affiliates, id)
		r.affiliates--
		r.notify(c, id)
	}
}

func (r *registry) expire(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	expired := func(s ciphertext) bool { return !now.Before(s.expires) }
	for clusterID, c := range r.clusters {
		for id, a := range c.affiliates {
			before := len(a.endpoints)
			a.endpoints = slices.DeleteFunc(a.endpoints, expired)
			switch {
			case expired(a.data) && (a.data.bytes != nil || len(a.endpoints) == 0):
				r.remove(c, id)
			case len(a.endpoints) != before:
				r.notify(c, id)
			}
		}
		r.dropIfUnused(clusterID)
	}
}

func (r *registry) list(clusterID string) []*serverpb.Affiliate {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.dropIfUnused(clusterID)
	return export(slices.Collect(maps.Values(r.ensureCluster(clusterID).affiliates)))
}

// export converts records to their wire form, oldest first. The order lets nodes tell
// a reinstalled host from the record that it left behind.
func export(affiliates []*affiliate) []*serverpb.Affiliate {
	slices.SortFunc(affiliates, func(a, b *affiliate) int { return cmp.Compare(a.arrival, b.arrival) })
	var all []*serverpb.Affiliate
	for _, a := range affiliates {
		exported := &serverpb.Affiliate{Id: a.id, Data: a.data.bytes}
		for _, endpoint := range a.endpoints {
			exported.Endpoints = append(exported.Endpoints, endpoint.bytes)
		}
		all = append(all, exported)
	}
	return all
}

func (r *registry) watch(clusterID string) (*watcher, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.watches >= 2*r.limit {
		return nil, status.Errorf(codes.ResourceExhausted, "this discovery service has its limit of %d watches open", r.watches)
	}
	r.watches++
	w := &watcher{clusterID: clusterID, changed: map[string]bool{}, wake: make(chan struct{}, 1)}
	r.ensureCluster(clusterID).watchers[w] = true
	return w, nil
}

func (r *registry) unwatch(w *watcher) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watches--
	delete(r.clusters[w.clusterID].watchers, w)
	r.dropIfUnused(w.clusterID)
}

// maxLag is how many changed records a watcher may have pending before its watch is aborted.
const maxLag = 1024

func (r *registry) notify(c *cluster, id string) {
	for w := range c.watchers {
		if len(w.changed) <= maxLag {
			w.changed[id] = true
		}
		select {
		case w.wake <- struct{}{}:
		default:
		}
	}
}

// takeChanges returns a watcher's pending changes, and clears them.
func (r *registry) takeChanges(w *watcher) ([]*serverpb.WatchResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(w.changed) > maxLag {
		return nil, status.Error(codes.Aborted, "the watch has fallen too far behind")
	}
	var (
		present   []*affiliate
		deleted   []*serverpb.Affiliate
		responses []*serverpb.WatchResponse
	)
	for id := range w.changed {
		if a := r.clusters[w.clusterID].affiliates[id]; a != nil {
			present = append(present, a)
		} else {
			deleted = append(deleted, &serverpb.Affiliate{Id: id})
		}
	}
	clear(w.changed)
	if len(deleted) > 0 {
		responses = append(responses, &serverpb.WatchResponse{Affiliates: deleted, Deleted: true})
	}
	if len(present) > 0 {
		responses = append(responses, &serverpb.WatchResponse{Affiliates: export(present)})
	}
	return responses, nil
}
