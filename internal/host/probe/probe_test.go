//go:build linux

package probe

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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

func TestProgram(t *testing.T) {
	const name = "thole-test-program"
	plain, runnable := t.TempDir(), t.TempDir()
	require.NoError(t, os.WriteFile(plain+"/"+name, nil, 0o600))
	require.NoError(t, os.WriteFile(runnable+"/"+name, nil, 0o700))

	t.Setenv("PATH", plain+":"+runnable)
	path, err := Program(name)
	assert.NoError(t, err)
	assert.Equal(t, runnable+"/"+name, path)
	_, err = Program(name, plain)
	assert.ErrorContains(t, err, "install it")

	t.Chdir(runnable)
	t.Setenv("PATH", ".")
	_, err = Program(name)
	assert.Error(t, err, "root must not run what lies in its working folder")
}
