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

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

// lab is a running KubePrism, and credentials that its upstreams accept.
type lab struct {
	*testing.T
	Control
	address     string
	credentials *Credentials
	security    *tls.Config
}

func startLab(t *testing.T) lab {
	dir, ca := t.TempDir(), testconfig.Node(t, machine.TypeControlPlane).Cluster.CA
	pair, _, err := pki.Certificate{Path: dir + "/pair.pem", CA: ca, Request: pki.Request{
		CommonName: "test", Hosts: []string{"localhost"}, Server: true, Client: true, Lifetime: pki.Year,
	}}.Keep(files.Private, time.Now())
	require.NoError(t, err)
	free := listen(t, "127.0.0.1:0")
	require.NoError(t, free.Close())
	l := lab{T: t, Control: Control(filepath.Join(dir, "s")), address: free.Addr().String(), credentials: &Credentials{CAs: string(ca.Crt), Certificate: string(pair)}}
	l.security, err = l.credentials.tls()
	require.NoError(t, err)

	ended := make(chan error)
	go func() { ended <- Run(t.Context(), l.address, string(l.Control)) }()
	t.Cleanup(func() { assert.NoError(t, <-ended) })
	require.Eventually(t, func() bool { return l.Ping(t.Context()) == nil }, time.Minute, 10*time.Millisecond)
	return l
}

// upstream starts a server that answers with its address, and is ready until told otherwise.
func (l lab) upstream(route Route) (Upstream, *atomic.Bool) {
	var unready atomic.Bool
	server := httptest.NewUnstartedServer(nil)
	address := server.Listener.Addr().String()
	server.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/readyz" && unready.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
		fmt.Fprint(w, address)
	})
	server.TLS = &tls.Config{Certificates: l.security.Certificates, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: l.security.RootCAs}
	server.StartTLS()
	l.Cleanup(server.Close)
	return Upstream{Address: address, Route: route}, &unready
}

func (l lab) configure(settings Settings) {
	_, err := l.Configure(l.Context(), settings)
	require.NoError(l, err)
}

func (l lab) client(keepAlive bool) *http.Client {
	return &http.Client{Transport: &http.Transport{TLSClientConfig: l.security, DisableKeepAlives: !keepAlive}}
}

func (l lab) expect(client *http.Client, want Upstream) {
	l.Helper()
	require.EventuallyWithT(l, func(t *assert.CollectT) {
		response, err := client.Get("https://" + l.address)
		require.NoError(t, err)
		defer response.Body.Close()
		answer, _ := io.ReadAll(response.Body)
		assert.Equal(t, want.Address, string(answer))
	}, 10*checkPeriod, 20*time.Millisecond)
}

func TestKeepsUpstreamsAndChecksThatNewSettingsLack(t *testing.T) {
	t.Parallel()
	l := startLab(t)
	local, unready := l.upstream(Local)
	remote, _ := l.upstream(Direct)
	l.configure(Settings{Upstreams: []Upstream{local, remote}, Credentials: l.credentials})
	l.expect(l.client(false), local)

	l.configure(Settings{Upstreams: []Upstream{local}, Partial: true})
	_, err := l.Configure(t.Context(), Settings{Credentials: &Credentials{Certificate: "damaged"}})
	require.ErrorContains(t, err, "read the certificate")
	unready.Store(true)
	l.expect(l.client(false), remote)
	unready.Store(false)
	l.expect(l.client(false), local)
}

func TestNewUpstreamsCloseNoConnection(t *testing.T) {
	l := startLab(t)
	first, _ := l.upstream(Direct)
	second, _ := l.upstream(Direct)
	l.configure(Settings{Upstreams: []Upstream{first}, Credentials: l.credentials})
	connected := l.client(true)
	l.expect(connected, first)

	l.configure(Settings{Upstreams: []Upstream{second}, Credentials: l.credentials})
	l.expect(l.client(false), second)
	l.expect(connected, first)
}

func TestPauses(t *testing.T) {
	t.Parallel()
	l := startLab(t)
	server, _ := l.upstream(Direct)
	announced := server
	announced.Announced = true
	l.configure(Settings{Upstreams: []Upstream{announced}})
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: l.security.Clone(), ForceAttemptHTTP2: true}}
	l.expect(client, server)

	for _, c := range []struct {
		settings Settings
		pause    time.Duration
	}{{Settings{Upstreams: []Upstream{server}}, departurePause}, {Settings{Upstreams: []Upstream{server}, Pause: "1"}, RequestedPause}} {
		began := time.Now()
		l.configure(c.settings)
		l.expect(client, server)
		assert.GreaterOrEqual(t, time.Since(began), c.pause)
	}
}

func TestPausesOnlyWhatIsAffected(t *testing.T) {
	leaving, staying := Upstream{Address: "leaving", Announced: true}, Upstream{Address: "staying", Announced: true}
	both, p := []Upstream{leaving, staying}, &proxy{}
	http1, http2, other := &link{address: "leaving"}, &link{address: "leaving"}, &link{address: "staying"}
	for conn, protocol := range map[*link]string{http1: "http/1.1", http2: "h2", other: "h2"} {
		p.pool.track(conn)
		hello := greeting{to: &uplink{link: conn, to: io.Discard}}
		require.Error(t, tls.Client(hello, &tls.Config{ServerName: "localhost", NextProtos: []string{protocol}}).Handshake())
	}
	for _, step := range []struct {
		settings Settings
		paused   []*link
	}{
		{Settings{Upstreams: both}, nil},
		{Settings{Upstreams: []Upstream{{Address: "leaving"}}, Partial: true}, nil},
		{Settings{Upstreams: both, Pause: "1"}, []*link{http1, http2, other}},
		{Settings{Upstreams: both, Pause: "1"}, nil},
		{Settings{Upstreams: []Upstream{staying}}, []*link{http2}},
	} {
		require.NoError(t, p.apply(t.Context(), step.settings))
		for _, conn := range []*link{http1, http2, other} {
			assert.Equal(t, slices.Contains(step.paused, conn), conn.pausedUntil.Swap(nil) != nil, step.settings)
		}
	}
}

// greeting is a connection that gets no answer.
type greeting struct {
	net.Conn
	to io.Writer
}

func (g greeting) Write(data []byte) (int, error) { return g.to.Write(data) }
func (greeting) Read([]byte) (int, error)         { return 0, io.EOF }

func TestASecondProcessLeavesTheFirstAlone(t *testing.T) {
	l := startLab(t)
	require.ErrorContains(t, Run(t.Context(), l.address, string(l.Control)), "address already in use")
	assert.NoError(t, l.Ping(t.Context()))
}
