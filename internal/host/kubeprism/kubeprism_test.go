//go:build linux

package kubeprism

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/testconfig"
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

func TestASecondProcessLeavesTheFirstAlone(t *testing.T) {
	l := startLab(t)
	require.ErrorContains(t, Run(t.Context(), l.address, string(l.Control)), "address already in use")
	assert.NoError(t, l.Ping(t.Context()))
}
