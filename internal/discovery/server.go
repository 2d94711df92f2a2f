// Package discovery is a server and a client for Talos's discovery service, through
// which the nodes of a cluster find each other. Each node publishes a record, which
// Talos calls an affiliate: its names, its addresses and its settings for KubeSpan,
// the WireGuard mesh between nodes.
//
// Records are encrypted with the cluster's secret, so the server cannot read them. It
// keeps them in memory only: nodes announce themselves again when they reconnect.
// Everything that a caller can make it store is bounded and expires.
//
// Nodes do not use Talos's own client, which reports its failures only to a log,
// returns every record at each change, and panics on a short endpoint.
package discovery

import (
	"context"
	"crypto/tls"
	"net"
	"slices"
	"time"

	serverpb "github.com/siderolabs/discovery-api/api/v1alpha1/server/pb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

// DefaultMaxAffiliates is enough for two clusters of the largest size that
// Kubernetes supports.
const DefaultMaxAffiliates = 10000

const (
	maxTTL          = 30 * time.Minute
	maxIDSize       = 256
	maxDataSize     = 8 << 10
	maxEndpointSize = 64
	maxEndpoints    = 64
	maxRequestSize  = 32 << 10
	expiryPeriod    = time.Second
)

// Server is a discovery service.
type Server struct {
	// TLS is nil for plain text.
	TLS *tls.Config
	// ClusterIDs, if not empty, are the only clusters served.
	ClusterIDs []string
	// MaxAffiliates bounds the records of all clusters together. Twice as many
	// watches may be open.
	MaxAffiliates int
}

// Serve answers on the listener until the context ends.
func (s Server) Serve(ctx context.Context, listener net.Listener) error {
	options := []grpc.ServerOption{
		grpc.MaxRecvMsgSize(maxRequestSize),
		grpc.MaxConcurrentStreams(16),
		grpc.ConnectionTimeout(15 * time.Second),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute, MaxConnectionIdle: time.Minute}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second}),
	}
	if s.TLS != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(s.TLS)))
	}
	server, records := grpc.NewServer(options...), newRegistry(s.MaxAffiliates)
	serverpb.RegisterClusterServer(server, &handler{allowed: s.ClusterIDs, records: records})

	stopped := make(chan error, 1)
	go func() { stopped <- server.Serve(listener) }()
	defer server.Stop()
	expiry := time.NewTicker(expiryPeriod)
	defer expiry.Stop()
	for {
		select {
		case now := <-expiry.C:
			records.expire(now)
		case err := <-stopped:
			return err
		case <-ctx.Done():
			return nil
		}
	}
}

type handler struct {
	serverpb.UnimplementedClusterServer
	allowed []string
	records *registry
}

func (h *handler) checkIDs(clusterID string, more ...string) error {
	for _, id := range append(more, clusterID) {
		if id == "" || len(id) > maxIDSize {
			return status.Errorf(codes.InvalidArgument, "an ID must have 1 to %d bytes", maxIDSize)
		}
	}
	if len(h.allowed) > 0 && !slices.Contains(h.allowed, clusterID) {
		return status.Error(codes.PermissionDenied, "this discovery service does not serve the cluster")
	}
	return nil
}

func (h *handler) Hello(ctx context.Context, request *serverpb.HelloRequest) (*serverpb.HelloResponse, error) {
	if err := h.checkIDs(request.GetClusterId()); err != nil {
		return nil, err
	}
	response := &serverpb.HelloResponse{}
	if caller, ok := peer.FromContext(ctx); ok {
		if from, ok := caller.Addr.(*net.TCPAddr); ok {
			response.ClientIp = from.AddrPort().Addr().Unmap().AsSlice()
		}
	}
	return response, nil
}

func (h *handler) AffiliateUpdate(_ context.Context, request *serverpb.AffiliateUpdateRequest) (*serverpb.AffiliateUpdateResponse, error) {
	if err := h.checkIDs(request.GetClusterId(), request.GetAffiliateId()); err != nil {
		return nil, err
	}
	ttl, endpoints := request.GetTtl().AsDuration(), request.GetAffiliateEndpoints()
	switch {
	case ttl <= 0 || ttl > maxTTL:
		return nil, status.Errorf(codes.InvalidArgument, "the TTL must be above zero, and at most %s", maxTTL)
	case len(request.GetAffiliateData()) > maxDataSize:
		return nil, status.Errorf(codes.InvalidArgument, "an affiliate may have at most %d bytes", maxDataSize)
	case len(endpoints) > maxEndpoints:
		return nil, status.Errorf(codes.InvalidArgument, "an affiliate may have at most %d endpoints", maxEndpoints)
	case slices.ContainsFunc(endpoints, func(endpoint []byte) bool { return len(endpoint) == 0 || len(endpoint) > maxEndpointSize }):
		return nil, status.Errorf(codes.InvalidArgument, "an endpoint must have 1 to %d bytes", maxEndpointSize)
	}
	err := h.records.update(request.GetClusterId(), request.GetAffiliateId(), request.GetAffiliateData(), endpoints, time.Now().Add(ttl))
	return &serverpb.AffiliateUpdateResponse{}, err
}

func (h *handler) AffiliateDelete(_ context.Context, request *serverpb.AffiliateDeleteRequest) (*serverpb.AffiliateDeleteResponse, error) {
	if err := h.checkIDs(request.GetClusterId(), request.GetAffiliateId()); err != nil {
		return nil, err
	}
	h.records.delete(request.GetClusterId(), request.GetAffiliateId())
	return &serverpb.AffiliateDeleteResponse{}, nil
}

func (h *handler) List(_ context.Context, request *serverpb.ListRequest) (*serverpb.ListResponse, error) {
	if err := h.checkIDs(request.GetClusterId()); err != nil {
		return nil, err
	}
	return &serverpb.ListResponse{Affiliates: h.records.list(request.GetClusterId())}, nil
}

func (h *handler) Watch(request *serverpb.WatchRequest, stream grpc.ServerStreamingServer[serverpb.WatchResponse]) error {
	if err := h.checkIDs(request.GetClusterId()); err != nil {
		return err
	}
	w, err := h.records.watch(request.GetClusterId())
	if err != nil {
		return err
	}
	defer h.records.unwatch(w)

	responses := []*serverpb.WatchResponse{{Affiliates: h.records.list(request.GetClusterId())}}
	for err == nil {
		for _, response := range responses {
			if err := stream.Send(response); err != nil {
				return err
			}
		}
		select {
		case <-stream.Context().Done():
			return nil
		case <-w.wake:
			responses, err = h.records.takeChanges(w)
		}
	}
	return err
}
