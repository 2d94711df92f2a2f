// Package etcdclient calls the members of a cluster's etcd.
//
// Each client talks to exactly one member, so the caller knows whose answer it has.
// Its certificate is issued from the cluster's etcd CA when it connects, and is never
// stored.
package etcdclient

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/tholepin/thole/internal/pki"
)

// Local is the host of the node's own member.
const Local = "127.0.0.1"

// clientPort is a variable so that unit tests, which share the host's network, can use a free port.
var clientPort = constants.EtcdClientPort

const (
	dialTimeout = 2 * time.Second
	jobTimeout  = 10 * time.Second
)

// With runs a short job against the member on a host.
func With(ctx context.Context, ca *x509.PEMEncodedCertificateAndKey, host string, job func(context.Context, *clientv3.Client) error) error {
	client, err := Dial(ctx, ca, host)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, jobTimeout)
	defer cancel()
	return job(ctx, client)
}

// Dial connects to the member on a host.
func Dial(ctx context.Context, ca *x509.PEMEncodedCertificateAndKey, host string) (*clientv3.Client, error) {
	security, err := credentials(ca)
	if err != nil {
		return nil, err
	}
	// Try a plain TLS handshake first: on failure, etcd's client would wait until its
	// deadline and then not give the cause.
	if err := handshake(ctx, security, host); err != nil {
		return nil, fmt.Errorf("connect to etcd: %w", err)
	}
	return clientv3.New(clientv3.Config{
		Endpoints: []string{"https://" + address(host)}, TLS: security, Logger: zap.NewNop(),
		// gRPC verifies the server against the authority, and ignores the TLS config's ServerName.
		DialOptions: []grpc.DialOption{grpc.WithNoProxy(), grpc.WithAuthority(security.ServerName)},
	})
}

// Members returns the member list as the member on a host knows it. It needs no quorum.
func Members(ctx context.Context, ca *x509.PEMEncodedCertificateAndKey, host string) (members []*etcdserverpb.Member, err error) {
	err = With(ctx, ca, host, func(ctx context.Context, client *clientv3.Client) error {
		list, err := client.MemberList(ctx, clientv3.WithSerializable())
		if err == nil {
			members = list.Members
		}
		return err
	})
	return members, err
}

// Status asks a member about itself, over the connection that the client has.
func Status(ctx context.Context, client *clientv3.Client) (*etcdserverpb.StatusResponse, error) {
	return etcdserverpb.NewMaintenanceClient(client.ActiveConnection()).Status(ctx, &etcdserverpb.StatusRequest{})
}

// Serving returns those of the hosts on which a member with this CA listens.
func Serving(ctx context.Context, ca *x509.PEMEncodedCertificateAndKey, hosts []string) []string {
	security, err := credentials(ca)
	if err != nil {
		return nil
	}
	serving := make([]string, len(hosts))
	var group sync.WaitGroup
	for i, host := range hosts {
		group.Go(func() {
			if handshake(ctx, security, host) == nil {
				serving[i] = host
			}
		})
	}
	group.Wait()
	return slices.DeleteFunc(serving, func(host string) bool { return host == "" })
}

func handshake(ctx context.Context, security *tls.Config, host string) error {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := (&tls.Dialer{Config: security}).DialContext(ctx, "tcp", address(host))
	if err != nil {
		return err
	}
	_ = conn.Close()
	return nil
}

func credentials(pair *x509.PEMEncodedCertificateAndKey) (*tls.Config, error) {
	ca, err := pki.ParseCA(pair)
	if err != nil {
		return nil, fmt.Errorf("read etcd's CA: %w", err)
	}
	text, err := ca.Issue(pki.Request{CommonName: "thole", Client: true, Lifetime: pki.Day}, time.Now())
	if err != nil {
		return nil, err
	}
	certificate, err := tls.X509KeyPair(text, text)
	// The server is verified as "localhost", which every member's certificate has, while
	// none has a virtual IP or the endpoint's name. That is safe because the CA signs only
	// for this cluster's etcd.
	return &tls.Config{Certificates: []tls.Certificate{certificate}, RootCAs: pki.Pool(pair.Crt), ServerName: "localhost", MinVersion: tls.VersionTLS12}, err
}

func address(host string) string {
	return net.JoinHostPort(host, strconv.Itoa(clientPort))
}
