//go:build e2e

package floating

import (
	"net"
	"net/netip"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// await polls on the test's own thread, which alone is in its namespace.
func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for ticks, limit := time.Tick(20*time.Millisecond), time.Now().Add(time.Minute); !done(); <-ticks {
		require.True(t, time.Now().Before(limit), "waiting for %s", what)
	}
}

func TestAddress(t *testing.T) {
	for _, text := range []string{"192.0.2.100", "2001:db8::100"} {
		t.Run(text, func(t *testing.T) {
			// The thread is never unlocked, so it ends with the test, and its network namespace with it.
			runtime.LockOSThread()
			require.NoError(t, unix.Unshare(unix.CLONE_NEWNET))
			require.NoError(t, netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "here"}, PeerName: "there"}))
			up := func(name string) netlink.Link {
				link, err := netlink.LinkByName(name)
				require.NoError(t, err)
				require.NoError(t, netlink.LinkSetUp(link))
				return link
			}
			here, there := up("here"), up("there")
			a := Address{Link: "here", Addr: netip.MustParseAddr(text)}
			ip := net.IP(a.Addr.AsSlice())
			assigned := func() bool {
				addresses, err := netlink.AddrList(here, netlink.FAMILY_ALL)
				require.NoError(t, err)
				return slices.ContainsFunc(addresses, func(address netlink.Addr) bool { return address.IP.Equal(ip) })
			}

			// The neighbour is in the same namespace, so it accepts announcements only while the
			// address is not assigned.
			require.NoError(t, netlink.NeighSet(&netlink.Neigh{
				LinkIndex: there.Attrs().Index, State: netlink.NUD_STALE, IP: ip, HardwareAddr: net.HardwareAddr{2, 0, 0, 0, 0, 1},
			}))
			await(t, "the neighbour to learn of the move", func() bool {
				_ = a.Announce() // IPv6 cannot until the link has its own address.
				neighbours, err := netlink.NeighList(there.Attrs().Index, netlink.FAMILY_ALL)
				require.NoError(t, err)
				return slices.ContainsFunc(neighbours, func(known netlink.Neigh) bool {
					return known.IP.Equal(ip) && slices.Equal(known.HardwareAddr, here.Attrs().HardwareAddr)
				})
			})

			require.NoError(t, a.Assign(time.Hour))
			require.True(t, assigned())
			require.NoError(t, a.Release())
			require.False(t, assigned())
			require.NoError(t, a.Release())

			require.NoError(t, a.Assign(time.Hour))
			require.NoError(t, a.Assign(time.Second))
			await(t, "the kernel to remove the address", func() bool { return !assigned() })
		})
	}
}
