//go:build linux

package probe

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCheckSaysWhatIsWrong(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/report":
			http.Error(w, "[+]ping ok\n[-]etcd failed: reason withheld\n[-]informer-sync failed\nreadyz check failed", http.StatusInternalServerError)
		case "/plain":
			http.Error(w, "\nno leader\nmore", http.StatusServiceUnavailable)
		default:
			_, _ = io.WriteString(w, "ok")
		}
	}))
	check := func(path string) error {
		endpoint := NewEndpoint(server.URL+path, nil)
		defer endpoint.Close()
		return endpoint.Check(t.Context())
	}
	assert.NoError(t, check("/"))
	assert.EqualError(t, check("/report"), "500 Internal Server Error: not passing etcd, informer-sync")
	assert.EqualError(t, check("/plain"), "503 Service Unavailable: no leader")
	server.Close()
	assert.ErrorContains(t, check("/"), "connection refused")
}

func TestOnlyResolversThatAPodCanReachCount(t *testing.T) {
	servers, search := parseResolvConf(`# nameserver 192.0.2.9
nameserver 127.0.0.53
nameserver ::1
nameserver 0.0.0.0
nameserver fe80::1%eth0
nameserver
nameserver not-an-address
nameserver	192.0.2.1 # the router
nameserver 2001:db8::1
domain overruled.example
search a.example b.example`)
	assert.Equal(t, []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")}, servers)
	assert.Equal(t, []string{"a.example", "b.example"}, search)
}
