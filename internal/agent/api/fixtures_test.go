package api

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"strconv"
	"testing"
	"time"

	talosx509 "github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	machinetype "github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/resources/secrets"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

// testNode is the real API of a node, on a loopback address.
type testNode struct {
	*reconciletest.Env
	t      *testing.T
	server *Server
	ip     string
}

// freePort reserves a port by listening on an address that no test node uses, so that no other test
// gets it.
func freePort(t *testing.T) int {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener.Addr().(*net.TCPAddr).Port
}

// newNode returns a node that has no config, and does not listen yet. Nodes with
// one port can reach each other.
func newNode(t *testing.T, ip string, port int, parts Node) *testNode {
	env := reconciletest.New(t)
	host := testconfig.Host()
	host.Hostname, host.Addresses = "host-"+ip[len(ip)-1:], []netip.Addr{netip.MustParseAddr(ip)}
	resources.HostFacts.Put(env, host)

	parts.State, parts.Log = env.State, zap.NewNop()
	server, err := New(t.Context(), parts)
	require.NoError(t, err)
	server.peerPort, server.address = port, net.JoinHostPort(ip, strconv.Itoa(port))
	server.trustdAddress = net.JoinHostPort(ip, strconv.Itoa(freePort(t)))
	return &testNode{Env: env, t: t, server: server, ip: ip}
}

func startControlPlane(t *testing.T, parts Node) *testNode {
	return newNode(t, "127.0.0.2", freePort(t), parts).configure(machinetype.TypeControlPlane).listen()
}

func (n *testNode) configure(typ machinetype.Type) *testNode {
	model := testconfig.Node(n.t, typ).Model
	certs := secrets.APICertsSpec{
		AcceptedCAs: model.Machine.AcceptedCAs,
		Server:      pki.Split(issue(n.t, clusterCA(n.t), pki.Request{Hosts: []string{n.ip}, Server: true, Lifetime: pki.Day})),
	}
	if typ.IsControlPlane() {
		certs.Client = pki.Split(clientCertificate(n.t, role.Impersonator))
	}
	resources.APICerts.Put(n, certs)
	resources.Model.Put(n, *model)
	return n
}

func (n *testNode) listen() *testNode {
	n.Start(n.server.Controllers()...)
	n.awaitService("apid")
	return n
}

func (n *testNode) awaitService(id string) {
	n.Eventually(func(t *assert.CollectT) { assert.True(t, resources.ServiceStatuses.ID(id).Get(n).IsHealthy()) })
}

// dial presents the certificate, if there is one, whichever CAs the server asks for.
func (n *testNode) dial(address string, certificate []byte, options ...grpc.DialOption) *grpc.ClientConn {
	security := &tls.Config{RootCAs: pki.Pool(clusterCA(n.t).Crt), InsecureSkipVerify: resources.Model.Get(n) == nil}
	if certificate != nil {
		pair, err := tls.X509KeyPair(certificate, certificate)
		require.NoError(n.t, err)
		security.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	conn, err := grpc.NewClient("passthrough:///"+address, append(options, grpc.WithNoProxy(), grpc.WithTransportCredentials(credentials.NewTLS(security)))...)
	require.NoError(n.t, err)
	n.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (n *testNode) connect(roles ...role.Role) *grpc.ClientConn {
	return n.dial(n.server.address, clientCertificate(n.t, roles...))
}

func (n *testNode) as(roles ...role.Role) machine.MachineServiceClient {
	return machine.NewMachineServiceClient(n.connect(roles...))
}

func clusterCA(t *testing.T) *talosx509.PEMEncodedCertificateAndKey {
	return testconfig.Secrets(t).Certs.OS
}

func foreignCA(t *testing.T) *talosx509.PEMEncodedCertificateAndKey {
	ca, err := talosx509.NewSelfSignedCertificateAuthority(talosx509.Organization("talos"))
	require.NoError(t, err)
	return talosx509.NewCertificateAndKeyFromCertificateAuthority(ca)
}

func issue(t *testing.T, pair *talosx509.PEMEncodedCertificateAndKey, request pki.Request) []byte {
	ca, err := pki.ParseCA(pair)
	require.NoError(t, err)
	issued, err := ca.Issue(request, time.Now())
	require.NoError(t, err)
	return issued
}

func clientRequest(roles ...role.Role) pki.Request {
	return pki.Request{Organizations: role.MakeSet(roles...).Strings(), Client: true, Lifetime: pki.Day}
}

func clientCertificate(t *testing.T, roles ...role.Role) []byte {
	return issue(t, clusterCA(t), clientRequest(roles...))
}

// callContext ends a call that would otherwise hang the test.
func callContext(t *testing.T, pairs ...string) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return metadata.AppendToOutgoingContext(ctx, pairs...)
}

// drain reads a stream to its end.
func drain[T any](stream grpc.ServerStreamingClient[T], err error) ([]*T, error) {
	var messages []*T
	for err == nil {
		var message *T
		if message, err = stream.Recv(); err == nil {
			messages = append(messages, message)
		}
	}
	if errors.Is(err, io.EOF) {
		return messages, nil
	}
	return messages, err
}

func download(stream grpc.ServerStreamingClient[common.Data], err error) (string, error) {
	pieces, err := drain(stream, err)
	var content []byte
	for _, piece := range pieces {
		content = append(content, piece.Bytes...)
	}
	return string(content), err
}

func assertCode(t *testing.T, want codes.Code, err error, about ...any) {
	t.Helper()
	assert.Equal(t, want, status.Code(err), "%v: %v", about, err)
}
