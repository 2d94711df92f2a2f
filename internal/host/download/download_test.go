package download

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// echo answers with the credentials that it was sent, or redirects to ?to=.
func echo(w http.ResponseWriter, r *http.Request) {
	if to := r.URL.Query().Get("to"); to != "" {
		w.Header().Set("Location", to)
		w.WriteHeader(http.StatusFound)
		return
	}
	_, password, _ := r.BasicAuth()
	_, _ = fmt.Fprintf(w, "token=%s password=%s referer=%s", r.Header.Get("X-Token"), password, r.Referer())
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func request(url string) Request {
	return Request{URL: strings.Replace(url, "://", "://user:hunter2@", 1), Headers: map[string]string{"X-Token": "t"}, MaxSize: 1 << 20, Timeout: time.Minute}
}

func TestCredentialsGoOnlyToTheOriginalServer(t *testing.T) {
	original, other := serve(t, echo), serve(t, echo)
	const sent, withheld = "token=t password=hunter2 referer=", "token= password= referer="
	for name, test := range map[string]struct{ query, want string }{
		"no redirect":       {"", sent},
		"relative redirect": {"?to=/next", sent},
		"absolute redirect": {"?to=" + original, sent},
		"another server":    {"?to=" + other, withheld},
		"there and back":    {"?to=" + other + "/?to=" + original, withheld},
	} {
		got, err := request(original + "/" + test.query).Get(t.Context())
		require.NoError(t, err, name)
		assert.Equal(t, test.want, string(got), name)
	}
}

func TestFailuresNameNoSecret(t *testing.T) {
	redirect := func(to string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", to)
			w.WriteHeader(http.StatusFound)
		}
	}
	for want, handler := range map[string]http.HandlerFunc{
		"404 Not Found":      http.NotFound,
		"larger than 1 MiB":  func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 1<<20+1)) },
		"more than 10 times": redirect("/?key=hunter2"),
		"not a URL":          redirect("http://[?key=hunter2"),
		"unexpected EOF":     func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "10") },
		"protocol scheme":    redirect("file:///absent?key=hunter2"),
	} {
		_, err := request(serve(t, handler) + "/?key=hunter2").Get(t.Context())
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestAStalledAnswerTimesOut(t *testing.T) {
	stalled := request(serve(t, func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}))
	stalled.Timeout = 50 * time.Millisecond
	_, err := stalled.Get(t.Context())
	assert.EqualError(t, err, "it took longer than 50ms")
}

func TestTLS(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(echo))
	defer server.Close()
	secure := request(server.URL)
	_, err := secure.Get(t.Context())
	require.ErrorContains(t, err, "certificate")

	secure.Roots = []string{string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))}
	_, err = secure.Get(t.Context())
	require.NoError(t, err)

	secure.URL += "/?to=" + serve(t, echo)
	_, err = secure.Get(t.Context())
	assert.ErrorContains(t, err, "unencrypted")
}

func TestTheConfigsProxyIsUsed(t *testing.T) {
	proxy := serve(t, func(w http.ResponseWriter, r *http.Request) { _, _ = fmt.Fprint(w, "proxied ", r.Host) })
	t.Setenv("HTTP_PROXY", serve(t, http.NotFound))
	proxied := request("http://manifests.invalid/")
	proxied.Env = map[string]string{"http_proxy": proxy, "no_proxy": "direct.invalid"}
	got, err := proxied.Get(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "proxied manifests.invalid", string(got))

	exempt, err := Transport(proxied.Env, proxied.Roots).Proxy(httptest.NewRequest(http.MethodGet, "http://direct.invalid/", nil))
	require.NoError(t, err)
	assert.Nil(t, exempt)
}
