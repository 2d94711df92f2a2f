//go:build linux

package kubeprism

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

// fixture is a running KubePrism, and credentials that its upstreams accept.
type fixture struct {
	*testing.T
	Control
	address     string
	credentials *Credentials
	security    *tls.Config
}

func startFixture(t *testing.T) fixture {
	dir, ca := t.TempDir(), testconfig.Node(t, machine.TypeControlPlane).Cluster.CA
	pair, err := pki.Certificate{CA: ca, Request: pki.Request{
		CommonName: "test", Hosts: []string{"localhost"}, Server: true, Client: true, Lifetime: pki.Year,
	}}.Issue(time.Now())
	require.NoError(t, err)
	free := listen(t, "127.0.0.1:0")
	require.NoError(t, free.Close())
	f := fixture{T: t, Control: Control(filepath.Join(dir, "s")), address: free.Addr().String(), credentials: &Credentials{CAs: string(ca.Crt), Certificate: string(pair)}}
	f.security, err = f.credentials.tls()
	require.NoError(t, err)

	ended := make(chan error)
	go func() { ended <- Run(t.Context(), f.address, string(f.Control)) }()
	t.Cleanup(func() { assert.NoError(t, <-ended) })
	require.Eventually(t, func() bool { return f.Ping(t.Context()) == nil }, time.Minute, 10*time.Millisecond)
	return f
}

// upstream starts a server that answers with its address, and is ready until told otherwise.
func (f fixture) upstream(route Route) (Upstream, *atomic.Bool) {
	var unready atomic.Bool
	server := httptest.NewUnstartedServer(nil)
	address := server.Listener.Addr().String()
	server.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/readyz" && unready.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
		fmt.Fprint(w, address)
	})
	server.TLS = &tls.Config{Certificates: f.security.Certificates, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: f.security.RootCAs}
	server.StartTLS()
	f.Cleanup(server.Close)
	return Upstream{Address: address, Route: route}, &unready
}

func (f fixture) configure(settings Settings) {
	_, err := f.Configure(f.Context(), settings)
	require.NoError(f, err)
}

func (f fixture) client(keepAlive bool) *http.Client {
	return &http.Client{Transport: &http.Transport{TLSClientConfig: f.security, DisableKeepAlives: !keepAlive}}
}

func (f fixture) expect(client *http.Client, want Upstream) {
	f.Helper()
	require.EventuallyWithT(f, func(t *assert.CollectT) {
		response, err := client.Get("https://" + f.address)
		require.NoError(t, err)
		defer response.Body.Close()
		answer, _ := io.ReadAll(response.Body)
		assert.Equal(t, want.Address, string(answer))
	}, 10*checkPeriod, 20*time.Millisecond)
}

func TestKeepsUpstreamsAndChecksThatNewSettingsLack(t *testing.T) {
	t.Parallel()
	f := startFixture(t)
	local, unready := f.upstream(Local)
	remote, _ := f.upstream(Direct)
	f.configure(Settings{Upstreams: []Upstream{local, remote}, Credentials: f.credentials})
	f.expect(f.client(false), local)

	f.configure(Settings{Upstreams: []Upstream{local}, Partial: true})
	_, err := f.Configure(t.Context(), Settings{Credentials: &Credentials{Certificate: "damaged"}})
	require.ErrorContains(t, err, "read the certificate")
	unready.Store(true)
	f.expect(f.client(false), remote)
	unready.Store(false)
	f.expect(f.client(false), local)
}

func TestNewUpstreamsCloseNoConnection(t *testing.T) {
	f := startFixture(t)
	first, _ := f.upstream(Direct)
	second, _ := f.upstream(Direct)
	f.configure(Settings{Upstreams: []Upstream{first}, Credentials: f.credentials})
	connected := f.client(true)
	f.expect(connected, first)

	f.configure(Settings{Upstreams: []Upstream{second}, Credentials: f.credentials})
	f.expect(f.client(false), second)
	f.expect(connected, first)
}

func TestPauses(t *testing.T) {
	t.Parallel()
	f := startFixture(t)
	server, _ := f.upstream(Direct)
	announced := server
	announced.Announced = true
	f.configure(Settings{Upstreams: []Upstream{announced}})
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: f.security.Clone(), ForceAttemptHTTP2: true}}
	f.expect(client, server)

	for _, c := range []struct {
		settings Settings
		pause    time.Duration
	}{{Settings{Upstreams: []Upstream{server}}, shutdownPause}, {Settings{Upstreams: []Upstream{server}, Pause: "1"}, RequestedPause}} {
		began := time.Now()
		f.configure(c.settings)
		f.expect(client, server)
		assert.GreaterOrEqual(t, time.Since(began), c.pause)
	}
}

func TestPausesOnlyWhatIsAffected(t *testing.T) {
	leaving, staying := Upstream{Address: "leaving", Announced: true}, Upstream{Address: "staying", Announced: true}
	both, p := []Upstream{leaving, staying}, &proxy{}
	http1, http2, other := &upstreamConn{address: "leaving"}, &upstreamConn{address: "leaving"}, &upstreamConn{address: "staying"}
	for conn, protocol := range map[*upstreamConn]string{http1: "http/1.1", http2: "h2", other: "h2"} {
		p.pool.track(conn)
		hello := writeOnlyConn{to: &pausableWriter{conn: conn, to: io.Discard}}
		require.Error(t, tls.Client(hello, &tls.Config{ServerName: "localhost", NextProtos: []string{protocol}}).Handshake())
	}
	for _, step := range []struct {
		settings Settings
		paused   []*upstreamConn
	}{
		{Settings{Upstreams: both}, nil},
		{Settings{Upstreams: []Upstream{{Address: "leaving"}}, Partial: true}, nil},
		{Settings{Upstreams: both, Pause: "1"}, []*upstreamConn{http1, http2, other}},
		{Settings{Upstreams: both, Pause: "1"}, nil},
		{Settings{Upstreams: []Upstream{staying}}, []*upstreamConn{http2}},
	} {
		require.NoError(t, p.apply(t.Context(), step.settings))
		for _, conn := range []*upstreamConn{http1, http2, other} {
			assert.Equal(t, slices.Contains(step.paused, conn), conn.pausedUntil.Swap(nil) != nil, step.settings)
		}
	}
}

// writeOnlyConn passes writes on, and returns EOF to every read.
type writeOnlyConn struct {
	net.Conn
	to io.Writer
}

func (g writeOnlyConn) Write(data []byte) (int, error) { return g.to.Write(data) }
func (writeOnlyConn) Read([]byte) (int, error)         { return 0, io.EOF }

func TestASecondProcessLeavesTheFirstAlone(t *testing.T) {
	f := startFixture(t)
	require.ErrorContains(t, Run(t.Context(), f.address, string(f.Control)), "address already in use")
	assert.NoError(t, f.Ping(t.Context()))
}
