//go:build linux

package hostnet

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

var (
	prefix  = netip.MustParsePrefix
	nat     = Network{Bridge: "thole0a1b2c", Subnet: prefix("10.5.0.0/24")}
	offline = Network{Bridge: "thole0a1b2c", Subnet: prefix("10.5.0.0/24"), Offline: true}
)

func TestChooseSubnet(t *testing.T) {
	taken := []Use{{prefix("10.5.0.0/23"), "a cluster"}, {prefix("10.5.2.7/32"), "a route"}}

	got, err := ChooseSubnet(netip.Prefix{}, taken)
	require.NoError(t, err)
	assert.Equal(t, prefix("10.5.3.0/24"), got)

	got, err = ChooseSubnet(netip.Prefix{}, []Use{{Subnet: prefix("10.4.0.0/15")}})
	require.NoError(t, err)
	assert.Equal(t, prefix("10.6.0.0/24"), got)

	_, err = ChooseSubnet(prefix("10.5.2.0/24"), taken)
	assert.ErrorContains(t, err, "overlaps 10.5.2.7/32 of a route")
	_, err = ChooseSubnet(netip.Prefix{}, []Use{{Subnet: prefix("10.0.0.0/8")}})
	assert.ErrorContains(t, err, "name a free CIDR")
}

func TestCheckSubnet(t *testing.T) {
	assert.NoError(t, CheckSubnet(prefix("10.5.0.0/29"), 5))
	for subnet, want := range map[string]string{
		"10.5.0.0/29": "too small", "10.5.0.1/24": "did you mean 10.5.0.0/24", "fd00::/64": "only IPv4",
		"127.0.0.0/24": "not a unicast", "0.0.0.0/0": "not a unicast",
	} {
		assert.ErrorContains(t, CheckSubnet(prefix(subnet), 6), want)
	}
}

func TestPortNamesFit(t *testing.T) {
	assert.Less(t, len(nat.Port(MaxNodes)), unix.IFNAMSIZ)
}

func TestAccepts(t *testing.T) {
	const docker = "-P FORWARD DROP\n-A FORWARD -j DOCKER-USER\n-A FORWARD -i thole999999 -j ACCEPT\n"
	const ours = "-A FORWARD -i thole0a1b2c -j ACCEPT\n"

	assert.Empty(t, nat.missingAccepts("-P FORWARD ACCEPT\n"))
	assert.Len(t, nat.missingAccepts("-P FORWARD ACCEPT\n-A FORWARD -j REJECT\n"), 2)
	assert.Len(t, nat.missingAccepts(docker+ours), 1)
	assert.Equal(t, [][]string{{"-i", "thole0a1b2c", "-o", "thole0a1b2c", "-j", "ACCEPT"}}, offline.missingAccepts(docker))
	assert.Equal(t, [][]string{{"-i", "thole0a1b2c", "-j", "ACCEPT"}}, nat.ownAccepts(docker+ours))
}

func TestResolvConf(t *testing.T) {
	const stub = "nameserver 127.0.0.53\noptions edns0\nsearch .\n"
	const upstream = "# nameserver 192.0.2.9\nsearch example.com\nnameserver fe80::1%eth0\nnameserver 192.0.2.53\n"

	text, ok := nat.resolvConf([]string{stub, upstream})
	assert.True(t, ok)
	assert.Equal(t, "nameserver 192.0.2.53\nsearch example.com\n", text)

	text, ok = nat.resolvConf([]string{stub})
	assert.False(t, ok)
	assert.Equal(t, "nameserver 10.5.0.1\n", text)

	text, ok = offline.resolvConf([]string{upstream})
	assert.True(t, ok)
	assert.Equal(t, "nameserver 10.5.0.1\n", text)
}
