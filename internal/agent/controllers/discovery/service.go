package discovery

import (
	"context"
	"fmt"
	"net/netip"
	"reflect"
	"sync"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/cluster"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/discovery"
	"github.com/tholepin/thole/internal/resources"
)

const (
	withdrawTimeout = 3 * time.Second
	longestRetry    = 30 * time.Second
)

// inbox queues the discovery service's updates for the members controller.
type inbox struct {
	mu      sync.Mutex
	updates []discovery.Update
	wake    func()
}

func (i *inbox) put(update discovery.Update) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.updates = append(i.updates, update)
	if i.wake != nil {
		i.wake()
	}
}

func (i *inbox) take(wake func()) []discovery.Update {
	i.mu.Lock()
	defer i.mu.Unlock()
	updates := i.updates
	i.updates, i.wake = nil, wake
	return updates
}

// session is this node's registration at one discovery service. It outlasts reconnects.
type session struct {
	service      discovery.Service
	id           string
	updatesInbox *inbox
	log          *zap.Logger
	changed      chan struct{}

	mu            sync.Mutex
	local         cluster.AffiliateSpec
	peerEndpoints map[string]netip.AddrPort
	public        netip.Addr
	// leaving makes run withdraw the node's record when it ends. A config change sets it. A stop of
	// the agent does not, because peers must keep knowing the node.
	leaving bool
}

// serviceController keeps a session with the service that the config names.
func serviceController(updatesInbox *inbox) reconcile.Controller {
	var current *session
	return reconcile.Controller{
		Name:    "discovery-service",
		Inputs:  []resources.Ref{resources.Model, resources.LocalAffiliate, resources.PeerEndpoints},
		Outputs: []resources.Ref{resources.PublicAddress},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			model, local := resources.Model.Get(p), resources.LocalAffiliate.Get(p)
			if model == nil || model.Discovery.Service == "" {
				current.leave()
				current = nil
				return nil
			}
			if local == nil {
				return reconcile.Waiting("the local affiliate")
			}
			service := discovery.Service{URL: model.Discovery.Service, ClusterID: model.Cluster.ID, Secret: model.Cluster.Secret, TrustedRoots: model.TrustedRoots, Env: model.Env}
			if id := local.Affiliate.NodeID; current == nil || current.id != id || !reflect.DeepEqual(current.service, service) {
				// If only the trusted roots, proxy or secret changed, keep the record, so that peers
				// do not drop this node.
				if current != nil && (current.id != id || current.service.URL != service.URL || current.service.ClusterID != service.ClusterID) {
					current.leave()
				}
				current = &session{service: service, id: id, updatesInbox: updatesInbox, log: p.Log, changed: make(chan struct{}, 1)}
			}

			peerEndpoints := map[string]netip.AddrPort{}
			for _, item := range resources.PeerEndpoints.List(p) {
				peerEndpoints[item.Spec.AffiliateID] = item.Spec.Endpoint
			}
			current.set(local.Affiliate, peerEndpoints)
			// Reconnect when an address changes: the connection may have used it, and the public
			// address may have changed too.
			key := []any{service, current.id, local.Affiliate.Addresses}
			watching, err := p.Go(reconcile.Task{Name: "session", Key: key, Work: current.run, Retry: reconcile.Backoff{Longest: longestRetry}})
			p.Unfinished(reconcile.Until(watching, err, fmt.Sprintf("the members that %s knows", service.URL)))
			if public := current.publicAddress(); public.IsValid() {
				resources.PublicAddress.Put(p, resources.ObservedAddress{Address: public})
			}
			return nil
		},
	}
}

func (s *session) set(local cluster.AffiliateSpec, peerEndpoints map[string]netip.AddrPort) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.local, s.peerEndpoints = local, peerEndpoints
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

func (s *session) publicAddress() netip.Addr {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.public
}

func (s *session) leave() {
	if s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.leaving = true
	}
}

// run connects to the service, then announces this node and watches the others until the connection
// ends.
func (s *session) run(ctx context.Context, working func()) error {
	client, err := s.service.Connect(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	s.mu.Lock()
	s.public = client.PublicAddress
	s.mu.Unlock()

	// Announce before calling working: otherwise a service that refuses the record would be retried
	// with no backoff.
	sent, err := s.announce(ctx, client, announced{})
	if err == nil {
		group, ctx := errgroup.WithContext(ctx)
		group.Go(reconcile.Recovering(func() error { return s.keepAnnouncing(ctx, client, sent) }))
		group.Go(reconcile.Recovering(func() error {
			return client.Watch(ctx, func(update discovery.Update) {
				for _, err := range update.Unreadable {
					s.log.Warn(err.Error())
				}
				s.updatesInbox.put(update)
				working()
			})
		}))
		err = group.Wait()
	}

	s.mu.Lock()
	leaving := s.leaving
	s.mu.Unlock()
	if leaving {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), withdrawTimeout)
		defer cancel()
		if err := client.Withdraw(ctx, s.id); err != nil {
			s.log.Warn("the discovery service will list this node until its record expires", zap.Error(err))
		}
	}
	return err
}

// announced is what was last sent to the service.
type announced struct {
	local         cluster.AffiliateSpec
	peerEndpoints map[string]netip.AddrPort
}

func (s *session) keepAnnouncing(ctx context.Context, client *discovery.Client, sent announced) (err error) {
	refresh := time.NewTicker(discovery.RefreshPeriod)
	defer refresh.Stop()
	for err == nil {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-s.changed:
		case <-refresh.C:
			sent = announced{}
		}
		sent, err = s.announce(ctx, client, sent)
	}
	return err
}

// announce sends what differs from before.
func (s *session) announce(ctx context.Context, client *discovery.Client, before announced) (announced, error) {
	s.mu.Lock()
	next := announced{s.local, s.peerEndpoints}
	s.mu.Unlock()
	if !reflect.DeepEqual(before.local, next.local) {
		if err := client.Announce(ctx, next.local); err != nil {
			return before, fmt.Errorf("announce this node: %w", err)
		}
	}
	for id, endpoint := range next.peerEndpoints {
		if before.peerEndpoints[id] == endpoint {
			continue
		}
		if err := client.AnnounceEndpoint(ctx, id, endpoint); err != nil {
			return before, fmt.Errorf("announce a peer's endpoint: %w", err)
		}
	}
	return next, nil
}
