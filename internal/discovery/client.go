package discovery

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	serverpb "github.com/siderolabs/discovery-api/api/v1alpha1/server/pb"
	talos "github.com/siderolabs/talos/pkg/machinery/resources/cluster"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tholepin/thole/internal/host/download"
	"github.com/tholepin/thole/internal/release"
)

// RefreshPeriod is how often a node must announce itself, so that its record does not expire.
const RefreshPeriod = maxTTL / 2

const (
	callTimeout     = 10 * time.Second
	maxRedirects    = 4
	maxSnapshotSize = 64 << 20
)

// Service says how a cluster reaches its discovery service.
type Service struct {
	// URL is the service's address. With the scheme http, the connection has no TLS.
	URL               string
	ClusterID, Secret string
	// TrustedRoots are PEM certificates to trust besides the host's.
	TrustedRoots []string
	// Env may name a proxy, in place of the one in the process's environment.
	Env map[string]string
}

// Client is one connection to a discovery service.
type Client struct {
	// PublicAddress is this host's address as the service sees it, if the service reports one and
	// no proxy is between them.
	PublicAddress netip.Addr

	clusterID string
	codec     codec
	conn      *grpc.ClientConn
	api       serverpb.ClusterClient
}

// Connect calls the service's Hello method, and follows its redirects.
func (s Service) Connect(ctx context.Context) (*Client, error) {
	codec, err := newCodec(s.Secret)
	if err != nil {
		return nil, err
	}
	network := download.Transport(s.Env, s.TrustedRoots)
	target, transport, err := s.target(network.TLSClientConfig)
	if err != nil {
		return nil, err
	}
	var proxied atomic.Bool
	dial := grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
		conn, viaProxy, err := download.Dial(ctx, network, address)
		proxied.Store(viaProxy)
		return conn, err
	})
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for range maxRedirects {
		// The scheme leaves the name for a proxy to resolve, and keeps a redirect from naming a local socket.
		// The public discovery service disconnects a client that pings more often than Talos's own.
		conn, err := grpc.NewClient("passthrough:///"+target, dial, grpc.WithTransportCredentials(transport), grpc.WithDisableServiceConfig(),
			grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: maxTTL / 10}), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxSnapshotSize)))
		if err != nil {
			return nil, err
		}
		api := serverpb.NewClusterClient(conn)
		hello, err := api.Hello(ctx, &serverpb.HelloRequest{ClusterId: s.ClusterID, ClientVersion: release.TalosTag})
		if err != nil {
			return nil, errors.Join(err, conn.Close())
		}
		if hello.GetRedirect() == nil {
			var public netip.Addr
			if !proxied.Load() {
				public, _ = netip.AddrFromSlice(hello.GetClientIp())
			}
			return &Client{PublicAddress: public.Unmap(), clusterID: s.ClusterID, codec: codec, conn: conn, api: api}, nil
		}
		target = hello.GetRedirect().GetEndpoint()
		if _, _, err := net.SplitHostPort(target); err != nil {
			target = net.JoinHostPort(strings.Trim(target, "[]"), "443")
		}
		if err := conn.Close(); err != nil {
			return nil, err
		}
	}
	return nil, errors.New("too many redirects")
}

func (s Service) target(security *tls.Config) (string, credentials.TransportCredentials, error) {
	parsed, err := url.Parse(s.URL)
	if err != nil || parsed.Hostname() == "" {
		return "", nil, errors.New("the endpoint is not a URL such as https://discovery.example.com:3000")
	}
	at := func(defaultPort string) string {
		return net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), defaultPort))
	}
	if parsed.Scheme == "http" {
		return at("80"), insecure.NewCredentials(), nil
	}
	return at("443"), credentials.NewTLS(security), nil
}

// Close ends the connection, and leaves what was announced in place.
func (c *Client) Close() error { return c.conn.Close() }

// Announce publishes this node's own record.
func (c *Client) Announce(ctx context.Context, a talos.AffiliateSpec) error {
	return c.update(ctx, a.NodeID, c.codec.encrypt(a), a.KubeSpan.Endpoints)
}

// AnnounceEndpoint adds to another node's record an endpoint at which this node has seen it.
func (c *Client) AnnounceEndpoint(ctx context.Context, id string, endpoint netip.AddrPort) error {
	return c.update(ctx, id, nil, []netip.AddrPort{endpoint})
}

func (c *Client) update(ctx context.Context, id string, data []byte, endpoints []netip.AddrPort) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := c.api.AffiliateUpdate(ctx, &serverpb.AffiliateUpdateRequest{
		ClusterId: c.clusterID, AffiliateId: id, AffiliateData: data, AffiliateEndpoints: c.codec.encryptEndpoints(endpoints), Ttl: durationpb.New(maxTTL),
	})
	return err
}

// Withdraw deletes a record.
func (c *Client) Withdraw(ctx context.Context, id string) error {
	_, err := c.api.AffiliateDelete(ctx, &serverpb.AffiliateDeleteRequest{ClusterId: c.clusterID, AffiliateId: id})
	return err
}

// Update is one message of a watch.
type Update struct {
	// Snapshot is true for the first update of a watch, which has every record.
	Snapshot   bool
	Affiliates []talos.AffiliateSpec
	Deleted    []string
	// Unreadable has an error for each record that was left out.
	Unreadable []error
}

// Watch reports the cluster's records until the context ends or the watch fails.
func (c *Client) Watch(ctx context.Context, report func(Update)) error {
	stream, err := c.api.Watch(ctx, &serverpb.WatchRequest{ClusterId: c.clusterID})
	if err != nil {
		return err
	}
	for first := true; ; first = false {
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		update := Update{Snapshot: first}
		for _, record := range response.GetAffiliates() {
			if response.GetDeleted() || len(record.GetData()) == 0 {
				update.Deleted = append(update.Deleted, record.GetId())
			} else if a, err := c.codec.decrypt(record); err != nil {
				update.Unreadable = append(update.Unreadable, fmt.Errorf("read affiliate %q: %w", record.GetId(), err))
			} else {
				update.Affiliates = append(update.Affiliates, a)
			}
		}
		report(update)
	}
}
