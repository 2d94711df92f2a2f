package discovery

import (
	"encoding/base64"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheServiceIsReachedThroughTheConfigsProxy(t *testing.T) {
	service := start(t, Server{MaxAffiliates: 1})
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Only the proxy knows the service's name.
		assert.Equal(t, "CONNECT discovery.invalid:3000", r.Method+" "+r.RequestURI)
		if r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte("user:right")) {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		server, err := net.Dial("tcp", service)
		if !assert.NoError(t, err) {
			return
		}
		defer server.Close()
		client, _, _ := http.NewResponseController(w).Hijack()
		defer client.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go io.Copy(client, server) //nolint:errcheck // It ends with the connections.
		_, _ = io.Copy(server, client)
	}))
	defer proxy.Close()
	connectWith := func(password string) (*Client, error) {
		env := map[string]string{"https_proxy": "http://user:" + password + "@" + proxy.Listener.Addr().String(), "no_proxy": "other.invalid"}
		return Service{URL: "http://discovery.invalid:3000", ClusterID: "c", Secret: secret, Env: env}.Connect(t.Context())
	}

	client, err := connectWith("right")
	require.NoError(t, err)
	defer client.Close()
	require.NoError(t, client.Announce(t.Context(), sample))
	assert.False(t, client.PublicAddress.IsValid(), "the service sees the proxy's address")

	_, err = connectWith("hunter2")
	require.ErrorContains(t, err, "407 Proxy Authentication Required")
	assert.NotContains(t, err.Error(), "hunter2")
}
