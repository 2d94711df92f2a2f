//go:build e2e && linux

package links_test

import (
	"context"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/host/links"
	"github.com/tholepin/thole/test/e2e/ownnet"
)

func TestMain(m *testing.M) { ownnet.Main(m) }

// wire makes the link "wire", with the default route, and the link "spare".
func wire(t *testing.T) {
	ownnet.Shell(t, `ip link add wire mtu 1400 up address 02:00:00:00:00:01 type veth peer name spare; ip link set spare up
		ip addr add 192.0.2.1/24 dev wire; ip route add default via 192.0.2.254`)
	t.Cleanup(func() { assert.NoError(t, links.Remove("wire")) })
}

// watch returns a function that waits for the next call of changed.
func watch(t *testing.T, run func(context.Context, func()) error) (next func()) {
	calls := make(chan struct{}, 100)
	go func() { _ = run(t.Context(), func() { calls <- struct{}{} }) }()
	next = func() {
		select {
		case <-calls:
		case <-time.After(time.Minute):
			require.FailNow(t, "no change was reported")
		}
	}
	next()
	return next
}

func TestList(t *testing.T) {
	wire(t)
	next := watch(t, links.WatchAddresses)
	ownnet.Shell(t, "ip addr add 192.0.2.2/24 dev wire; ip addr add 169.254.0.1/16 dev wire; ip addr add 2001:db8::1/64 dev wire nodad; ip link set spare down")
	next()

	all, err := links.List()
	require.NoError(t, err)
	assert.False(t, slices.ContainsFunc(all, func(link links.Link) bool { return link.Name == "spare" || link.Physical }))
	assert.Contains(t, all, links.Link{Name: "wire", MTU: 1400, MAC: []byte{2, 0, 0, 0, 0, 1}, Default: true, Addresses: []netip.Prefix{
		netip.MustParsePrefix("192.0.2.1/24"), netip.MustParsePrefix("192.0.2.2/24"), netip.MustParsePrefix("2001:db8::1/64"),
	}})
}

func TestVXLANConvergesFromAnyState(t *testing.T) {
	wire(t)
	terminal := func(n byte, host string) links.TunnelEnd {
		return links.TunnelEnd{Host: netip.MustParseAddr(host), MAC: [6]byte{2, 5: n}, Subnets: []netip.Prefix{
			netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 244, n, 0}), 24), netip.PrefixFrom(netip.AddrFrom16([16]byte{0xfd, 7: n}), 64),
		}}
	}
	tunnel := func(mtu int, local links.TunnelEnd, peers ...links.TunnelEnd) links.VXLAN {
		return links.VXLAN{Name: "tunnel", ID: 1, Port: 4789, MTU: mtu, Local: local, Peers: peers}
	}
	self := terminal(1, "192.0.2.1")
	direct := terminal(2, "192.0.2.2")
	direct.Direct = true
	states := []links.VXLAN{
		tunnel(1350, self, terminal(2, "192.0.2.2"), terminal(3, "192.0.2.3")),
		tunnel(1300, self, terminal(2, "192.0.2.22")),
		tunnel(1350, terminal(9, "192.0.2.9"), terminal(3, "192.0.2.3")),
		tunnel(1350, self),
		tunnel(1350, self, direct, terminal(3, "192.0.2.3")),
	}
	show := func() string {
		return ownnet.Shell(t, `{ ip link show tunnel | grep -o 'mtu [0-9]*'; ip -o addr show tunnel scope global | awk '{print $4}'
			ip route show root 10.244.0.0/16; ip -6 route show dev tunnel; ip neigh show dev tunnel nud permanent; bridge fdb show dev tunnel; } | sort`)
	}
	converge := func(state links.VXLAN) string {
		require.NoError(t, state.Converge())
		return show()
	}

	var fresh []string
	for _, state := range states {
		require.NoError(t, links.Remove("tunnel"))
		fresh = append(fresh, converge(state))
	}
	for _, line := range []string{"10.244.2.0/24 via 10.244.2.0 dev tunnel onlink", "10.244.2.0 lladdr 02:00:00:00:00:02", "02:00:00:00:00:02 dst 192.0.2.2 ", "10.244.1.0/32", "mtu 1350"} {
		assert.Contains(t, fresh[0], line)
	}
	for from := range states {
		for to := range states {
			converge(states[from])
			assert.Equal(t, fresh[to], converge(states[to]), "from state %d to %d", from, to)
			start := states[to]
			start.Peers = states[from].Peers
			converge(start)
			require.NoError(t, start.Change(start.Peers, states[to].Peers))
			assert.Equal(t, fresh[to], show(), "by a change from the peers of state %d to %d", from, to)
		}
	}
	assert.Contains(t, show(), "10.244.2.0/24 via 192.0.2.2 dev wire src 10.244.1.0")
	require.NoError(t, links.Remove("tunnel"))
	assert.Empty(t, ownnet.Shell(t, "ip route show root 10.244.0.0/16"))
}

func TestPolicy(t *testing.T) {
	wire(t)
	policy := links.Policy{Mark: 0x40, Mask: 0x60, Table: 180}
	parsed, err := links.ParsePolicy(policy.String())
	require.NoError(t, err)
	assert.Equal(t, policy, parsed)

	const rules = "ip rule list; ip -6 rule list"
	ownnet.Shell(t, "ip rule add pref 32500 fwmark 1 table 180")
	before, next := ownnet.Shell(t, rules), watch(t, policy.Watch)
	require.NoError(t, policy.Converge("spare", 32500))
	once := ownnet.Shell(t, rules)
	require.NoError(t, policy.Converge("spare", 32500))
	assert.Equal(t, once, ownnet.Shell(t, rules))
	assert.Contains(t, ownnet.Shell(t, "ip route get 192.0.2.2 mark 0x4040"), "dev spare")
	assert.Contains(t, ownnet.Shell(t, "ip route get 2001:db8::2 mark 0x40"), "dev spare")
	assert.Contains(t, ownnet.Shell(t, "ip route get 192.0.2.2 mark 0x60"), "dev wire")

	ownnet.Shell(t, "ip route del default table 180; ip route add default dev wire table 180")
	next()
	assert.ErrorContains(t, policy.Converge("spare", 32500), "something else uses that table")
	require.NoError(t, policy.Remove())
	next()
	assert.Equal(t, before, ownnet.Shell(t, rules))
}
