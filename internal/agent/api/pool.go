package api

import (
	"context"
	"crypto/tls"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/role"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/tholepin/thole/internal/resources"
)

// poolKey is the metadata key that marks a call of the host's pool. Only the gateway sets it.
const poolKey = "thole-pool"

// Pool is the Cluster API pool that the host is registered for.
type Pool interface {
	// TLS accepts only the pool's certificate.
	TLS() *tls.Config
	// Take records the claim for which the host is about to get a config.
	Take(ctx context.Context, claim string) error
	// Holds fails unless the host has that claim.
	Holds(claim string) error
}

// servePool serves the pool, and no one else.
func (s *Server) servePool(ctx context.Context, listening func()) error {
	return serve(ctx, s.newGateway(s.node.Pool.TLS(), s.admitPool), s.address, nil, listening)
}

// forPool reports whether a TLS server name selects the pool's credential.
func (s *Server) forPool(serverName string) bool {
	return s.node.Pool != nil && serverName == resources.PoolServerName
}

// gatewayTLS is serverTLS for the Talos API, with the pool's settings for a client that asks for them.
func (s *Server) gatewayTLS() *tls.Config {
	cluster := s.serverTLS(tls.RequireAndVerifyClientCert)
	return &tls.Config{MinVersion: tls.VersionTLS13, GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if s.forPool(hello.ServerName) {
			return s.node.Pool.TLS(), nil
		}
		return cluster.GetConfigForClient(hello)
	}}
}

// admit authorises a call on a connection that gatewayTLS has accepted.
func (s *Server) admit(ctx context.Context, method string) (caller, error) {
	if client, ok := peer.FromContext(ctx); ok {
		if info, ok := client.AuthInfo.(credentials.TLSInfo); ok && s.forPool(info.State.ServerName) {
			return s.admitPool(ctx, method)
		}
	}
	return s.authenticate(ctx, method)
}

// admitPool authorises a call of the pool. It may get the resources that a reader may, give a first
// config, and end what it began. It can neither read the config nor change it.
func (s *Server) admitPool(ctx context.Context, method string) (caller, error) {
	claim := strings.Join(metadata.ValueFromIncomingContext(ctx, resources.PoolClaimKey), ",")
	var err error
	switch method {
	case machinePrefix + "Version", statePrefix + "Get":
	case machinePrefix + "ApplyConfiguration":
		err = s.node.Pool.Take(ctx, claim)
	case machinePrefix + "EtcdLeaveCluster", machinePrefix + "Reset":
		err = s.node.Pool.Holds(claim)
	default:
		return caller{}, status.Errorf(codes.PermissionDenied, "not authorized: %s is not open to the host's pool", method)
	}
	if err != nil {
		return caller{}, status.Error(codes.FailedPrecondition, err.Error())
	}
	return caller{roles: role.MakeSet(role.Reader), anonymous: true, pool: true, sender: resources.Sender{Address: peerOf(ctx).Address}}, nil
}

// fromPool reports, in the local server, whether a call is the pool's.
func fromPool(ctx context.Context) bool {
	return len(metadata.ValueFromIncomingContext(ctx, poolKey)) > 0
}
