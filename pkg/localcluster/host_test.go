//go:build linux

package localcluster

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParsePort(t *testing.T) {
	for text, address := range map[string]string{"80:30080": "127.0.0.1", "80:30080/tcp": "127.0.0.1", "0.0.0.0:80:30080": "0.0.0.0", "[::1]:80:30080": "::1"} {
		port, err := ParsePort(text)
		require.NoError(t, err)
		assert.Equal(t, Port{Address: netip.MustParseAddr(address), Host: 80, Node: 30080}, port)
	}
	for _, text := range []string{"", "80", ":80", "80:", "0:80", "80:0", "80:65536", "80:80/udp", "localhost:80:80", "::1:80:80", "1-5:1-5"} {
		_, err := ParsePort(text)
		assert.ErrorContains(t, err, "write [ADDRESS:]HOST:NODE", text)
	}
}

func TestParseMount(t *testing.T) {
	for text, want := range map[string]Mount{
		"a b:/c": {Host: "a b", Node: "/c"}, "/a:/c:ro": {Host: "/a", Node: "/c", ReadOnly: true}, "/a:1:/c:rw": {Host: "/a:1", Node: "/c"},
	} {
		mount, err := ParseMount(text)
		require.NoError(t, err)
		assert.Equal(t, want, mount)
	}
	for _, text := range []string{"", "/a", ":/c", "/a:c", "/a:/c:z", "/a:ro"} {
		_, err := ParseMount(text)
		assert.ErrorContains(t, err, "write HOST:NODE", text)
	}
}

func TestAMountNeverCoversWhatTheNodeNeedsOrDeletes(t *testing.T) {
	for _, path := range []string{"/", "/var", "/var/lib", "/var/lib/kubelet/pods/x", "/var/lib/../lib/etcd", "/etc", "/usr/bin", "/run", "/var/log/pods", "/var/run/thole", "/proc/x", "/dev"} {
		_, err := findMounts([]Mount{{Host: t.TempDir(), Node: path}})
		assert.ErrorContains(t, err, "choose another path", path)
	}
	for _, path := range []string{"/data", "/tmp", "/var/lib/data", "/etc/app", "/usr/local/src", "/home/a"} {
		_, err := findMounts([]Mount{{Host: t.TempDir(), Node: path}})
		assert.NoError(t, err, path)
	}
}
