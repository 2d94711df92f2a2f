package api

import (
	"context"
	"crypto/tls"
	"net"
	"strconv"
	"time"

	"github.com/siderolabs/grpc-proxy/proxy"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/resources"
)

const peerConnectTimeout = 5 * time.Second

// The flow control windows bound how much of a stream the gateway buffers for a client that does
// not read. By default gRPC would grow each to 16 MiB.
const (
	localWindow = 64 << 10
	// peerWindow carries 10 MB/s from a node that is 50 ms away.
	peerWindow       = 512 << 10
	connectionWindow = 4 << 20
)

// forwarding returns the dial options of a connection that carries undecoded calls.
func forwarding() []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithNoProxy(), grpc.WithStaticStreamWindowSize(localWindow), grpc.WithStaticConnWindowSize(connectionWindow),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(proxy.Codec()), grpc.MaxCallRecvMsgSize(constants.GRPCMaxMessageSize)),
	}
}

// connectPeer opens a connection to another node for one call. That costs a handshake, but no call
// meets a stale certificate, a dead connection, or a backoff left over from when the node was down.
func (s *Server) connectPeer(ctx context.Context, host string) (*grpc.ClientConn, error) {
	certs := resources.APICerts.Get(s.view)
	if certs == nil || certs.Client == nil {
		return nil, status.Error(codes.Unavailable, "this node has no certificate to forward calls with")
	}
	pair, err := tls.X509KeyPair(certs.Client.Crt, certs.Client.Key)
	if err != nil {
		return nil, status.Errorf(codes.Internal, "read this node's client certificate: %v", err)
	}
	conn, err := grpc.NewClient("passthrough:///"+net.JoinHostPort(host, strconv.Itoa(s.peerPort)), append(forwarding(),
		grpc.WithStaticStreamWindowSize(peerWindow),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: peerConnectTimeout}),
		grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{
			Certificates: []tls.Certificate{pair}, RootCAs: pki.Pool(pki.Bundle(certs.AcceptedCAs)), MinVersion: tls.VersionTLS13,
		})))...)
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "connect to %s: %v", host, err)
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	return conn, nil
}
