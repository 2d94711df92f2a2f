//go:build e2e && linux

package nft_test

import (
	"io"
	"net"
	"net/netip"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/tholepin/thole/internal/host/nft"
	"github.com/tholepin/thole/test/e2e/ownnet"
)

// inNamespace calls f on a thread in a named network namespace. The thread ends with the call.
func inNamespace(t *testing.T, name string, f func() error) {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		handle, err := netns.GetFromName(name)
		if err == nil {
			defer handle.Close()
			err = netns.Set(handle)
		}
		if err == nil {
			err = f()
		}
		done <- err
	}()
	require.NoError(t, <-done)
}

// filterNetwork puts the node, its peer and an outsider on one bridge. The node and
// the peer each have a pod.
const filterNetwork = `
ip link add lan up type bridge
host() { ip netns add $1; ip -n $1 link set lo up; ip link add $1 up master lan type veth peer name eth0 netns $1; ip -n $1 link set eth0 up; }
address() { ip -n $1 addr add 192.0.2.$2/24 dev eth0; ip -n $1 addr add 2001:db8::$2/64 dev eth0 nodad; }
pod() {
	ip netns add $1-pod; ip -n $1 link add pods up type veth peer name eth0 netns $1-pod; ip -n $1-pod link set eth0 up
	ip -n $1 addr add 10.244.$2.1/24 dev pods; ip -n $1-pod addr add 10.244.$2.2/24 dev eth0; ip -n $1-pod route add default via 10.244.$2.1
	ip netns exec $1 sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward; for f in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 0 >$f; done'
}
host node; host peer; host outsider
address node 1; address node 11; address peer 2; address peer 22; address outsider 3
pod node 1; pod peer 2
ip -n node-pod addr add 192.0.2.22/32 dev eth0`

func addresses(texts ...string) (all []netip.Addr) {
	for _, text := range texts {
		all = append(all, netip.MustParseAddr(text))
	}
	return all
}

func TestVXLANFilter(t *testing.T) {
	ownnet.Shell(t, filterNetwork)
	var port net.PacketConn
	inNamespace(t, "node", func() (err error) {
		port, err = net.ListenPacket("udp", "[::]:4789")
		return err
	})
	defer port.Close()
	inNamespace(t, "peer", func() error { return nft.Masquerade("pods", prefixes("10.244.0.0/16")) })

	packets := []struct {
		name, namespace, from, to string
		id                        byte
		passes                    bool
	}{
		{"an outsider", "outsider", "192.0.2.3", "192.0.2.1", 1, false},
		{"an outsider over IPv6", "outsider", "2001:db8::3", "2001:db8::1", 1, false},
		{"a pod with a peer's address", "node-pod", "192.0.2.22", "192.0.2.1", 1, false},
		{"a pod that its host masquerades", "peer-pod", "10.244.2.2", "192.0.2.1", 1, false},
		{"such a pod, to an address that the peer does not know", "peer-pod", "10.244.2.2", "192.0.2.11", 1, false},
		{"another tunnel", "outsider", "192.0.2.3", "192.0.2.1", 2, true},
		{"a peer", "peer", "192.0.2.2", "192.0.2.1", 1, true},
		{"a peer's second address", "peer", "192.0.2.22", "192.0.2.1", 1, true},
		{"a peer over IPv6", "peer", "2001:db8::2", "2001:db8::1", 1, true},
	}
	// exchange sends all the packets, until the wanted ones have come, and returns the names of those that came.
	exchange := func(wanted map[string]bool) map[string]bool {
		got, buffer := map[string]bool{}, make([]byte, 1500)
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			for _, packet := range packets {
				inNamespace(t, packet.namespace, func() error {
					conn, err := net.DialUDP("udp", &net.UDPAddr{IP: net.ParseIP(packet.from)}, &net.UDPAddr{IP: net.ParseIP(packet.to), Port: 4789})
					if err != nil {
						return err
					}
					defer conn.Close()
					_, err = conn.Write(append([]byte{8, 0, 0, 0, 0, 0, packet.id, 0}, packet.name...))
					return err
				})
			}
			require.NoError(c, port.SetReadDeadline(time.Now().Add(200*time.Millisecond)))
			for size, _, err := port.ReadFrom(buffer); err == nil; size, _, err = port.ReadFrom(buffer) {
				got[string(buffer[8:size])] = true
			}
			assert.Subset(c, got, wanted)
		}, time.Minute, time.Millisecond)
		return got
	}
	all, passing := map[string]bool{}, map[string]bool{}
	for _, packet := range packets {
		if all[packet.name] = true; packet.passes {
			passing[packet.name] = true
		}
	}
	exchange(all)

	node, peer := addresses("192.0.2.1", "2001:db8::1"), addresses("192.0.2.2", "192.0.2.22", "2001:db8::2")
	filter := nft.VXLANFilter{Port: 4789, ID: 1, Bridge: "pods", Tunnel: "tunnel", Own: peer, Peers: node}
	inNamespace(t, "peer", func() error { return filter.Write("filter") })
	filter.Own, filter.Peers = node, peer
	// The largest cluster has 5,000 Nodes.
	for i := range 5000 {
		filter.Peers = append(filter.Peers, netip.AddrFrom4([4]byte{10, byte(i >> 8), byte(i), 1}), netip.AddrFrom16([16]byte{0xfd, 13: byte(i >> 8), byte(i), 1}))
	}
	inNamespace(t, "node", func() error { return filter.Write("filter") })
	assert.Equal(t, passing, exchange(passing))
	assert.Equal(t, 5000, strings.Count(ownnet.Shell(t, "ip netns exec node nft list table inet filter"), "fd00::"))

	inNamespace(t, "node", func() error {
		return nft.ChangePeers("filter", addresses("192.0.2.22", "2001:db8::2"), addresses("192.0.2.3"))
	})
	passing = map[string]bool{"an outsider": true, "another tunnel": true, "a peer": true}
	assert.Equal(t, passing, exchange(passing))
}

func TestAReservedPortAnswersOnlyThroughItsListener(t *testing.T) {
	address := netip.MustParseAddrPort("127.0.0.1:1001")
	fetch := func(listener net.Listener, timeout time.Duration) (string, error) {
		defer listener.Close()
		go func() {
			if conn, err := listener.Accept(); err == nil {
				_, _ = io.WriteString(conn, "pods")
				conn.Close()
			}
		}()
		conn, err := net.DialTimeout("tcp", address.String(), timeout)
		if err != nil {
			return "", err
		}
		defer conn.Close()
		text, err := io.ReadAll(conn)
		return string(text), err
	}
	require.NoError(t, nft.ReservePort("reserved", address))

	// With tcp_syncookies at 2, every connection is answered with a SYN cookie.
	for _, cookies := range []string{"1", "2"} {
		ownnet.Shell(t, "echo "+cookies+" >/proc/sys/net/ipv4/tcp_syncookies")
		listener, err := nft.ListenReserved(t.Context(), address)
		require.NoError(t, err)
		text, err := fetch(listener, time.Minute)
		require.NoError(t, err)
		assert.Equal(t, "pods", text)

		for _, bound := range []string{address.String(), ":1001"} {
			other, err := net.Listen("tcp", bound)
			require.NoError(t, err)
			_, err = fetch(other, 300*time.Millisecond)
			assert.ErrorContains(t, err, "timeout", bound)
		}
	}
	_, err := net.DialTimeout("tcp", address.String(), time.Minute)
	assert.ErrorIs(t, err, unix.ECONNREFUSED)

	require.NoError(t, nft.Remove("reserved"))
	other, err := net.Listen("tcp", address.String())
	require.NoError(t, err)
	_, err = fetch(other, time.Minute)
	assert.NoError(t, err)
}
