//go:build linux && e2e

package localcluster_test

import (
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/tholepin/thole/pkg/localcluster"
)

const hostAddress = "198.51.100.1"

var outside = netip.MustParseAddrPort("198.51.100.2:80")

// dropForwarding sets the policy that Docker sets.
func dropForwarding(t *testing.T) {
	run(t, "iptables-nft", "-P", "FORWARD", "DROP")
	t.Cleanup(func() { run(t, "nft", "delete", "table", "ip", "filter") })
}

// connectOutside gives the host an uplink to another namespace, where a server
// tells each client its address. That side routes back to the nodes, so only the
// cluster's own rules keep them apart.
func connectOutside(t *testing.T) {
	var outsideNS netns.NsHandle
	var listener net.Listener
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		home, err := netns.Get()
		if err == nil {
			defer home.Close()
			outsideNS, err = netns.New()
		}
		if err == nil {
			listener, err = net.Listen("tcp4", ":80")
			if err := netns.Set(home); err != nil {
				panic(err)
			}
		}
		done <- err
	}()
	require.NoError(t, <-done)
	t.Cleanup(func() { listener.Close(); outsideNS.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			fmt.Fprint(conn, conn.RemoteAddr().(*net.TCPAddr).IP)
			conn.Close()
		}
	}()

	uplink := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "uplink", MTU: 1400}, PeerName: "uplink", PeerNamespace: netlink.NsFd(outsideNS)}
	require.NoError(t, netlink.LinkAdd(uplink))
	t.Cleanup(func() { assert.NoError(t, netlink.LinkDel(uplink)) })
	for _, side := range []struct {
		ns        netns.NsHandle
		own, peer string
	}{{netns.None(), hostAddress, outside.Addr().String()}, {outsideNS, outside.Addr().String(), hostAddress}} {
		handle, err := netlink.NewHandleAt(side.ns, syscall.NETLINK_ROUTE)
		require.NoError(t, err)
		defer handle.Close()
		link, err := handle.LinkByName("uplink")
		require.NoError(t, err)
		require.NoError(t, handle.AddrAdd(link, &netlink.Addr{IPNet: &net.IPNet{IP: net.ParseIP(side.own), Mask: net.CIDRMask(24, 32)}}))
		require.NoError(t, handle.LinkSetUp(link))
		require.NoError(t, handle.RouteAdd(&netlink.Route{Gw: net.ParseIP(side.peer)}))
	}
}

func TestNAT(t *testing.T) {
	for name, firewall := range map[string]func(*testing.T){"no firewall": func(*testing.T) {}, "forward policy drop": dropForwarding} {
		t.Run(name, func(t *testing.T) {
			// Turning forwarding off again would set this to 1.
			hardened := func(t *testing.T) { write(t, "/proc/sys/net/ipv4/conf/all/accept_redirects", "0") }
			h := newHost(t, connectOutside, firewall, hardened)
			first := h.create(localcluster.Options{Name: "b-first", Workers: 1})
			second := h.create(localcluster.Options{Name: "b-second"})
			offline := h.create(localcluster.Options{Name: "b-offline", Workers: 1, Offline: true})

			seen, err := fetch(first, 1, outside)
			require.NoError(t, err, seen)
			assert.Equal(t, hostAddress, seen)
			assert.Equal(t, "1400", sh(t, first, 0, "cat /sys/class/net/eth0/mtu"))
			assert.NoError(t, ping(first, 0, first.Nodes()[1].Address))
			assert.NoError(t, ping(offline, 0, offline.Nodes()[1].Address))
			assert.Error(t, ping(first, 0, second.Nodes()[0].Address), "clusters are apart")
			_, err = fetch(offline, 0, outside)
			assert.Error(t, err, "an offline cluster stays closed while the host forwards")

			rules := run(t, "nft", "--stateless", "list", "ruleset")
			require.NoError(t, first.Start(t.Context(), localcluster.StartOptions{}))
			assert.Len(t, run(t, "nft", "--stateless", "list", "ruleset"), len(rules), "a second start adds no rule")

			require.NoError(t, first.Destroy(t.Context()))
			seen, err = fetch(second, 0, outside)
			require.NoError(t, err, seen)
			require.NoError(t, second.Destroy(t.Context()))
			assert.Equal(t, "0", read(t, "/proc/sys/net/ipv4/ip_forward"))
		})
	}
}

func TestForwardingThatWasOnStaysOn(t *testing.T) {
	h := newHost(t, func(t *testing.T) { write(t, "/proc/sys/net/ipv4/ip_forward", "1") })
	h.create(localcluster.Options{Name: "b-router"})
}

func TestOfflineNodesCannotUseTheHostsResolver(t *testing.T) {
	h := newHost(t)
	c := h.create(localcluster.Options{Name: "b-dns", Offline: true})
	for port, open := range map[uint16]bool{53: false, 5000: true} {
		server := netip.AddrPortFrom(c.Gateway(), port)
		listener, err := net.Listen("tcp", server.String())
		require.NoError(t, err)
		defer listener.Close()
		go func() {
			if conn, err := listener.Accept(); err == nil {
				conn.Close()
			}
		}()
		_, err = fetch(c, 0, server)
		assert.Equal(t, open, err == nil, "port %d: %v", port, err)
	}
}
