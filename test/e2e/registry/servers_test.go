//go:build e2e

package registry

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/bcrypt"

	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/testutil/testconfig"
	"github.com/tholepin/thole/test/e2e/harness"
)

const (
	// mirrorHost is a name that only the proxy knows.
	mirrorHost    = "mirror.test"
	user          = "ci"
	password      = "right-Secret"
	proxyPassword = "proxy-Secret"
)

// server is CNCF Distribution's registry, with a private CA and a login. It is on
// a Unix socket, so a node reaches it through the proxy or not at all.
type server struct {
	socket string
	ca     []byte
}

func startRegistry(t *testing.T) server {
	t.Helper()
	dir, authority := t.TempDir(), testconfig.Secrets(t).Certs.K8s
	ca, err := pki.ParseCA(authority)
	require.NoError(t, err)
	pair, err := ca.Issue(pki.Request{CommonName: "registry", Hosts: []string{mirrorHost}, Server: true, Lifetime: time.Hour}, time.Now())
	require.NoError(t, err)
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	require.NoError(t, err)
	for name, content := range map[string]string{"pair.pem": string(pair), "htpasswd": user + ":" + string(hash), "config.yaml": `
version: 0.1
log: {level: error, accesslog: {disabled: true}}
storage: {filesystem: {rootdirectory: ` + dir + `/images}}
auth: {htpasswd: {realm: test, path: htpasswd}}
http: {net: unix, addr: socket, tls: {certificate: pair.pem, key: pair.pem}}`} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}

	cmd := exec.Command(harness.Root(".cache/docker-registry"), "serve", "config.yaml")
	var log bytes.Buffer
	cmd.Dir, cmd.Stderr = dir, &log
	require.FileExists(t, cmd.Path, "'make e2e' fetches the registry server")
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the log of the registry:\n%s", log.Bytes()[max(log.Len()-2000, 0):])
		}
	})
	harness.StartChild(t, cmd)

	s := server{socket: filepath.Join(dir, "socket"), ca: authority.Crt}
	harness.Eventually(t, func(t *assert.CollectT) { assert.FileExists(t, s.socket) })
	return s
}

func (s server) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", s.socket)
}

func (s server) transport() http.RoundTripper {
	return &http.Transport{DialContext: s.dial, TLSClientConfig: &tls.Config{RootCAs: pki.Pool(s.ca)}}
}

// beforeHold is how much a connection carries while the proxy holds back: more
// than a tenth of the kubelet's image, and not all of it.
const beforeHold = 14 << 20

// proxy asks for a login, and leads to the registry and nowhere else.
type proxy struct {
	url      string
	registry server
	held     chan struct{}
	release  func()
	// strays has the other hosts that were asked for.
	strays sync.Map
}

func startProxy(t *testing.T, on netip.Addr, registry server) *proxy {
	t.Helper()
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(on, 0)))
	require.NoError(t, err)
	p := &proxy{url: fmt.Sprintf("http://%s:%s@%s", user, proxyPassword, listener.Addr()), registry: registry, held: make(chan struct{})}
	p.release = sync.OnceFunc(func() { close(p.held) })
	running := &httptest.Server{Listener: listener, Config: &http.Server{Handler: p}}
	running.Start()
	t.Cleanup(running.Close)
	t.Cleanup(p.release)
	return p
}

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte(user+":"+proxyPassword)) {
		w.WriteHeader(http.StatusProxyAuthRequired)
		return
	}
	if r.Method != http.MethodConnect || r.Host != mirrorHost+":443" {
		p.strays.Store(r.Host, true)
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	registry, err := p.registry.dial(r.Context(), "", "")
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	defer registry.Close()
	client, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer client.Close()

	// Either side's failure ends the tunnel, and is the client's to report.
	fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		_, _ = io.Copy(registry, client)
		_ = registry.Close()
	}()
	if _, err := io.CopyN(client, registry, beforeHold); err == nil {
		<-p.held
		_, _ = io.Copy(client, registry)
	}
}
