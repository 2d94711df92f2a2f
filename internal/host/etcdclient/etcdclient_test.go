package etcdclient

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/siderolabs/crypto/x509"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	grpccredentials "google.golang.org/grpc/credentials"

	"github.com/tholepin/thole/internal/pki"
)

type authority = *x509.PEMEncodedCertificateAndKey

func newAuthority(t *testing.T) authority {
	ca, err := x509.NewSelfSignedCertificateAuthority(x509.ECDSA(true))
	require.NoError(t, err)
	return x509.NewCertificateAndKeyFromCertificateAuthority(ca)
}

// serverCertificate returns a certificate and key that name only localhost. So every host in these
// tests is like a virtual IP, which no member's certificate has.
func serverCertificate(t *testing.T, pair authority) []byte {
	ca, err := pki.ParseCA(pair)
	require.NoError(t, err)
	text, err := ca.Issue(pki.Request{CommonName: "etcd", Hosts: []string{"localhost"}, Server: true, Client: true, Lifetime: pki.Day}, time.Now())
	require.NoError(t, err)
	return text
}

// startCluster starts a cluster whose only member is named after its host, and wants client
// certificates.
type startCluster func(t *testing.T, ca authority, host string) (loseQuorum func())

// testContract checks the client against two clusters that share a CA, as they do after two
// bootstraps. The fake and etcd both run it.
func testContract(t *testing.T, start startCluster) {
	const first, second, stopped = "127.0.0.2", "127.0.0.3", "127.0.0.4"
	ctx, ca, all := t.Context(), newAuthority(t), []string{stopped, second, first}
	loseQuorum := start(t, ca, first)
	start(t, ca, second)
	var lists []MemberList
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		lists = QuorumMembersFromEach(ctx, ca, all)
		assert.Len(t, lists, 2)
	}, time.Minute, 20*time.Millisecond)

	t.Run("each answer names its host and cluster", func(t *testing.T) {
		for i, host := range []string{second, first} {
			assert.Equal(t, host, lists[i].Host)
			assert.Equal(t, host, lists[i].Members[0].Name)
			status, err := StatusOf(ctx, ca, host)
			require.NoError(t, err)
			assert.Equal(t, lists[i].Cluster, status.Header.ClusterId)
		}
		assert.NotEqual(t, lists[0].Cluster, lists[1].Cluster)
	})

	t.Run("a member of another cluster is no answer", func(t *testing.T) {
		list, err := QuorumMembersOf(ctx, ca, lists[1].Cluster, all)
		require.NoError(t, err)
		assert.Equal(t, first, list.Host)
		_, err = QuorumMembersOf(ctx, ca, lists[1].Cluster, []string{second, stopped})
		assert.ErrorIs(t, err, ErrNoAnswer)
	})

	t.Run("a member with another CA does not count as serving", func(t *testing.T) {
		assert.Equal(t, []string{second, first}, Serving(ctx, ca, all))
		assert.Empty(t, Serving(ctx, newAuthority(t), all))
	})

	t.Run("a failed connection gives its cause", func(t *testing.T) {
		_, err := Members(ctx, ca, stopped)
		assert.ErrorContains(t, err, "connection refused")
		_, err = Members(ctx, newAuthority(t), first)
		assert.ErrorContains(t, err, "unknown authority")
	})

	t.Run("a member with no quorum still lists its members", func(t *testing.T) {
		loseQuorum()
		members, err := Members(ctx, ca, first)
		require.NoError(t, err)
		assert.NotEmpty(t, members)

		list, err := QuorumMembers(ctx, ca, all)
		require.NoError(t, err)
		assert.Equal(t, second, list.Host)

		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		_, err = QuorumMembers(ctx, ca, []string{first, stopped})
		require.ErrorIs(t, err, ErrNoQuorum)
		assert.ErrorContains(t, err, "as seen from "+first)
	})
}

func TestFakeEtcdKeepsTheContract(t *testing.T) {
	defer func(usual int) { clientPort = usual }(clientPort)
	clientPort = 0
	testContract(t, startFake)
}

// startFake gives the first member any free port, and later ones the same port.
func startFake(t *testing.T, ca authority, host string) (loseQuorum func()) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", address(host))
	require.NoError(t, err)
	bound := listener.Addr().(*net.TCPAddr)
	clientPort = bound.Port

	text := serverCertificate(t, ca)
	certificate, err := tls.X509KeyPair(text, text)
	require.NoError(t, err)
	server := grpc.NewServer(grpc.Creds(grpccredentials.NewTLS(&tls.Config{
		Certificates: []tls.Certificate{certificate}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: pki.Pool(ca.Crt),
	})))
	member := &fakeMember{name: host, header: &etcdserverpb.ResponseHeader{ClusterId: uint64(bound.IP.To4()[3])}}
	etcdserverpb.RegisterClusterServer(server, member)
	etcdserverpb.RegisterMaintenanceServer(server, member)
	go server.Serve(listener) //nolint:errcheck // It ends with Stop.
	t.Cleanup(server.Stop)
	return func() { member.noQuorum.Store(true) }
}

type fakeMember struct {
	etcdserverpb.UnimplementedClusterServer
	etcdserverpb.UnimplementedMaintenanceServer
	name     string
	header   *etcdserverpb.ResponseHeader
	noQuorum atomic.Bool
}

func (m *fakeMember) MemberList(_ context.Context, request *etcdserverpb.MemberListRequest) (*etcdserverpb.MemberListResponse, error) {
	if request.Linearizable && m.noQuorum.Load() {
		return nil, errors.New("the request timed out")
	}
	return &etcdserverpb.MemberListResponse{Header: m.header, Members: []*etcdserverpb.Member{{Name: m.name}}}, nil
}

func (m *fakeMember) Status(context.Context, *etcdserverpb.StatusRequest) (*etcdserverpb.StatusResponse, error) {
	return &etcdserverpb.StatusResponse{Header: m.header}, nil
}
