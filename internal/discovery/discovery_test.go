package discovery

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	clientpb "github.com/siderolabs/discovery-api/api/v1alpha1/client/pb"
	serverpb "github.com/siderolabs/discovery-api/api/v1alpha1/server/pb"
	stock "github.com/siderolabs/discovery-client/pkg/client"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	talos "github.com/siderolabs/talos/pkg/machinery/resources/cluster"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"pgregory.net/rapid"

	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

var (
	secret = base64.StdEncoding.EncodeToString(bytes.Repeat([]byte{1}, 32))
	sample = talos.AffiliateSpec{
		NodeID: "ours", Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.1")}, Hostname: "a.example", Nodename: "a", OperatingSystem: "Debian",
		MachineType: machine.TypeControlPlane, ControlPlane: &talos.ControlPlane{APIServerPort: 6443},
		KubeSpan: talos.KubeSpanAffiliateSpec{
			PublicKey: "key", Address: netip.MustParseAddr("fd00::1"),
			AdditionalAddresses:       []netip.Prefix{netip.MustParsePrefix("10.244.1.0/24")},
			ExcludeAdvertisedNetworks: []netip.Prefix{netip.MustParsePrefix("192.168.0.0/16")},
			Endpoints:                 []netip.AddrPort{netip.MustParseAddrPort("192.0.2.1:51820"), netip.MustParseAddrPort("[2001:db8::1]:51820")},
		},
	}
)

// onTheWire is sample as Talos encodes it.
func onTheWire(id string) *stock.Affiliate {
	return &stock.Affiliate{
		Affiliate: &clientpb.Affiliate{
			NodeId: id, Addresses: [][]byte{{192, 0, 2, 1}}, Hostname: "a.example", Nodename: "a", OperatingSystem: "Debian",
			MachineType: "controlplane", ControlPlane: &clientpb.ControlPlane{ApiServerPort: 6443},
			Kubespan: &clientpb.KubeSpan{
				PublicKey: "key", Address: net.ParseIP("fd00::1"),
				AdditionalAddresses:        []*clientpb.IPPrefix{{Ip: []byte{10, 244, 1, 0}, Bits: 24}},
				ExcludeAdvertisedAddresses: []*clientpb.IPPrefix{{Ip: []byte{192, 168, 0, 0}, Bits: 16}},
			},
		},
		Endpoints: []*clientpb.Endpoint{{Ip: []byte{192, 0, 2, 1}, Port: 51820}, {Ip: net.ParseIP("2001:db8::1"), Port: 51820}},
	}
}

func listen(t *testing.T) net.Listener {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return listener
}

func start(t *testing.T, server Server) string {
	listener, ended := listen(t), make(chan error)
	go func() { ended <- server.Serve(t.Context(), listener) }()
	t.Cleanup(func() { assert.NoError(t, <-ended) })
	return listener.Addr().String()
}

func connect(t *testing.T, url string, roots ...string) *Client {
	client, err := Service{URL: url, ClusterID: "c", Secret: secret, TrustedRoots: roots}.Connect(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	return client
}

// watch returns a function that waits for the next update.
func watch(t *testing.T, client *Client) func() Update {
	updates := make(chan Update, 100)
	go func() { _ = client.Watch(t.Context(), func(update Update) { updates <- update }) }()
	return func() Update {
		select {
		case update := <-updates:
			return update
		case <-time.After(time.Minute):
			require.FailNow(t, "no update came")
			return Update{}
		}
	}
}

// issue writes a certificate for the loopback address, and returns its CA.
func issue(t *testing.T, file string, kubernetesCA bool) string {
	keys := testconfig.Secrets(t).Certs.Etcd
	if kubernetesCA {
		keys = testconfig.Secrets(t).Certs.K8s
	}
	ca, err := pki.ParseCA(keys)
	require.NoError(t, err)
	pair, err := ca.Issue(pki.Request{CommonName: "discovery", Hosts: []string{"127.0.0.1"}, Server: true, Lifetime: pki.Day}, time.Now())
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(file, pair, 0o600))
	return string(keys.Crt)
}

func startTLS(t *testing.T) (address, file, ca string) {
	file = filepath.Join(t.TempDir(), "pair.pem")
	ca = issue(t, file, true)
	config, err := ServerTLS(file, file)
	require.NoError(t, err)
	return start(t, Server{TLS: config, MaxAffiliates: 10}), file, ca
}

func TestStockClientAndOursSeeEachOther(t *testing.T) {
	address, _, ca := startTLS(t)
	ours := connect(t, "https://"+address, ca)
	assert.Equal(t, "127.0.0.1", ours.PublicAddress.String())
	next := watch(t, ours)
	assert.Equal(t, Update{Snapshot: true}, next())

	theirs, err := stock.NewClient(stock.Options{
		Cipher: ours.codec.block, Endpoint: address, ClusterID: "c", AffiliateID: "theirs", TTL: 30 * time.Minute,
		TLSConfig: func() *tls.Config { return &tls.Config{RootCAs: pki.Pool([]byte(ca)), MinVersion: tls.VersionTLS12} },
	})
	require.NoError(t, err)
	require.NoError(t, theirs.SetLocalData(onTheWire("theirs"), nil))
	go func() { _ = theirs.Run(t.Context(), zap.NewNop(), make(chan struct{}, 1)) }()
	want := sample
	want.NodeID = "theirs"
	assert.Equal(t, Update{Affiliates: []talos.AffiliateSpec{want}}, next())

	require.NoError(t, ours.Announce(t.Context(), sample))
	assert.Equal(t, Update{Affiliates: []talos.AffiliateSpec{sample}}, next())
	require.Eventually(t, func() bool { return len(theirs.GetAffiliates()) == 1 }, time.Minute, time.Millisecond)
	seen, wire := theirs.GetAffiliates()[0], onTheWire("ours")
	assert.True(t, proto.Equal(wire.Affiliate, seen.Affiliate), seen.Affiliate)
	assert.Equal(t, fmt.Sprint(wire.Endpoints), fmt.Sprint(seen.Endpoints))
	assert.Equal(t, []byte{127, 0, 0, 1}, theirs.GetPublicIP())

	// Both clients encrypt an endpoint to the same bytes, so it is listed once.
	extra := netip.MustParseAddrPort("203.0.113.9:4000")
	require.NoError(t, ours.AnnounceEndpoint(t.Context(), "theirs", sample.KubeSpan.Endpoints[1]))
	require.NoError(t, ours.AnnounceEndpoint(t.Context(), "theirs", extra))
	assert.Equal(t, append(sample.KubeSpan.Endpoints[:2:2], extra), next().Affiliates[0].KubeSpan.Endpoints)

	theirs.DeleteLocalAffiliate()
	assert.Equal(t, Update{Deleted: []string{"theirs"}}, next())
	require.NoError(t, ours.Withdraw(t.Context(), "ours"))
	require.Eventually(t, func() bool { return len(theirs.GetAffiliates()) == 0 }, time.Minute, time.Millisecond)
}

func TestCertificateIsCheckedAndRenewed(t *testing.T) {
	address, file, old := startTLS(t)
	require.NoError(t, os.WriteFile(file, []byte("half written"), 0o600))
	connect(t, "https://"+address, old)

	connect(t, "https://"+address, issue(t, file, false))
	_, err := Service{URL: "https://" + address, ClusterID: "c", Secret: secret, TrustedRoots: []string{old}}.Connect(t.Context())
	assert.ErrorContains(t, err, "unknown authority")
}

type redirector struct {
	serverpb.UnimplementedClusterServer
	to string
}

func (r redirector) Hello(context.Context, *serverpb.HelloRequest) (*serverpb.HelloResponse, error) {
	return &serverpb.HelloResponse{Redirect: &serverpb.RedirectMessage{Endpoint: r.to}}, nil
}

func TestRedirects(t *testing.T) {
	redirect := func(listener net.Listener, to string) string {
		server := grpc.NewServer()
		serverpb.RegisterClusterServer(server, redirector{to: to})
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(server.Stop)
		return "http://" + listener.Addr().String()
	}
	require.NoError(t, connect(t, redirect(listen(t), start(t, Server{MaxAffiliates: 1}))).Announce(t.Context(), sample))

	loop := listen(t)
	_, err := Service{URL: redirect(loop, loop.Addr().String()), ClusterID: "c", Secret: secret}.Connect(t.Context())
	assert.EqualError(t, err, "too many redirects")
}

func TestLimits(t *testing.T) {
	client := connect(t, "http://"+start(t, Server{MaxAffiliates: 1, ClusterIDs: []string{"c"}}))
	type request = serverpb.AffiliateUpdateRequest
	for _, test := range []struct {
		name string
		edit func(*request)
		want codes.Code
	}{
		{"within them", func(*request) {}, codes.OK},
		{"one affiliate too many", func(r *request) { r.AffiliateId = "b" }, codes.ResourceExhausted},
		{"a known one when full", func(r *request) { r.AffiliateData = make([]byte, maxDataSize) }, codes.OK},
		{"another cluster", func(r *request) { r.ClusterId = "d" }, codes.PermissionDenied},
		{"no ID", func(r *request) { r.AffiliateId = "" }, codes.InvalidArgument},
		{"a long ID", func(r *request) { r.AffiliateId = string(make([]byte, maxIDSize+1)) }, codes.InvalidArgument},
		{"no TTL", func(r *request) { r.Ttl = nil }, codes.InvalidArgument},
		{"a long TTL", func(r *request) { r.Ttl = durationpb.New(maxTTL + 1) }, codes.InvalidArgument},
		{"large data", func(r *request) { r.AffiliateData = make([]byte, maxDataSize+1) }, codes.InvalidArgument},
		{"a large request", func(r *request) { r.AffiliateData = make([]byte, maxRequestSize) }, codes.ResourceExhausted},
		{"an empty endpoint", func(r *request) { r.AffiliateEndpoints = [][]byte{{}} }, codes.InvalidArgument},
		{"a large endpoint", func(r *request) { r.AffiliateEndpoints = [][]byte{make([]byte, maxEndpointSize+1)} }, codes.InvalidArgument},
		{"many endpoints", func(r *request) { r.AffiliateEndpoints = bytes.Split(make([]byte, maxEndpoints+1), nil) }, codes.InvalidArgument},
	} {
		r := &request{ClusterId: "c", AffiliateId: "a", AffiliateData: []byte("x"), Ttl: durationpb.New(maxTTL)}
		test.edit(r)
		_, err := client.api.AffiliateUpdate(t.Context(), r)
		assert.Equal(t, test.want, status.Code(err), test.name)
	}

	watch(t, client)()
	watch(t, client)()
	assert.Equal(t, codes.ResourceExhausted, status.Code(client.Watch(t.Context(), nil)))
}

func TestRecordsExpireOnARunningServer(t *testing.T) {
	client := connect(t, "http://"+start(t, Server{MaxAffiliates: 1}))
	next := watch(t, client)
	next()
	_, err := client.api.AffiliateUpdate(t.Context(), &serverpb.AffiliateUpdateRequest{
		ClusterId: "c", AffiliateId: "brief", AffiliateData: []byte("not encrypted"), Ttl: durationpb.New(time.Millisecond),
	})
	require.NoError(t, err)
	update := next()
	if update.Deleted == nil {
		assert.ErrorContains(t, update.Unreadable[0], `"brief": it was not encrypted with this cluster.secret`)
		update = next()
	}
	assert.Equal(t, []string{"brief"}, update.Deleted)
	assert.NoError(t, client.Announce(t.Context(), sample), "its place is free again")
}

func TestRegistryExpiry(t *testing.T) {
	r, at := newRegistry(10), func(minute int) time.Time { return time.Unix(int64(60*minute), 0) }
	require.NoError(t, r.update("c", "a", []byte("data"), [][]byte{{1}}, at(1)))
	require.NoError(t, r.update("c", "a", []byte("data"), nil, at(2)))
	require.NoError(t, r.update("c", "a", nil, [][]byte{{2}}, at(9)))
	assert.Empty(t, r.list("another"))

	r.expire(at(1))
	assert.Equal(t, [][]byte{{2}}, r.list("c")[0].GetEndpoints())
	r.expire(at(2))
	assert.Empty(t, r.list("c"), "what others saw of a node does not keep it listed")
	assert.Empty(t, r.clusters)

	for i := range maxEndpoints + 1 {
		require.NoError(t, r.update("c", "a", nil, [][]byte{{byte(i)}}, at(10+i)))
	}
	endpoints := r.list("c")[0].GetEndpoints()
	assert.Len(t, endpoints, maxEndpoints)
	assert.Equal(t, []byte{1}, endpoints[0])
}

func TestAWatcherThatLagsIsCutOff(t *testing.T) {
	r := newRegistry(1)
	w, err := r.watch("c")
	require.NoError(t, err)
	for i := range 2 * maxLag {
		require.NoError(t, r.update("c", fmt.Sprint(i), []byte("x"), nil, time.Now()))
		r.delete("c", fmt.Sprint(i))
	}
	assert.Len(t, w.changed, maxLag+1)
	_, err = r.takeChanges(w)
	assert.Equal(t, codes.Aborted, status.Code(err))
}

func TestDecryptSurvivesAnyEndpoint(t *testing.T) {
	s, err := newCodec(secret)
	require.NoError(t, err)
	_, err = s.decrypt(&serverpb.Affiliate{Id: "another", Data: s.encrypt(sample)})
	require.ErrorContains(t, err, `the record of "ours"`)

	rapid.Check(t, func(t *rapid.T) {
		size := rapid.SampledFrom([]int{0, 1, 16, 32}).Draw(t, "size")
		junk := rapid.SliceOfN(rapid.Byte(), size, size).Draw(t, "endpoint")
		a, err := s.decrypt(&serverpb.Affiliate{Id: "ours", Data: s.encrypt(sample), Endpoints: append([][]byte{junk}, s.encryptEndpoints(sample.KubeSpan.Endpoints)...)})
		require.NoError(t, err)
		assert.Subset(t, a.KubeSpan.Endpoints, sample.KubeSpan.Endpoints)
	})
}
