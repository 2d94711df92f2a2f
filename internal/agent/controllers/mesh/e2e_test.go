//go:build e2e

package mesh

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/resources/kubespan"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/host/ledger"
	"github.com/tholepin/thole/internal/host/nft"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/host/wireguard"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
	"github.com/tholepin/thole/test/e2e/ownnet"
)

func TestMain(m *testing.M) { ownnet.Main(m) }

// farEnd is set for the copy of the test that plays the other host.
const farEnd = "THOLE_FAR_END"

func identityOf(n byte) kubespan.IdentitySpec {
	return identity{PrivateKey: wireguard.Key{0, n}, MAC: [6]byte{5: n}}.spec("test")
}

// The far end echoes on two ports. The API server's is reached around the tunnel until that is up.
const echoPort, apiServerPort = "7", "6443"

func connectHost(t *testing.T, self byte) {
	ownnet.Shell(t, fmt.Sprintf(`ip addr add 192.0.2.%d/24 dev wire; ip link set wire up; echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter`, self))
}

// startHost runs the tunnel of host 192.0.2.self, whose peer is 192.0.2.other.
func startHost(t *testing.T, self, other byte) *reconciletest.Env {
	disk, err := store.Open(t.TempDir())
	require.NoError(t, err)
	hostLedger, err := ledger.Open(disk)
	require.NoError(t, err)

	env, node := reconciletest.New(t), testconfig.Node(t, machine.TypeWorker, meshOn)
	node.Cluster.Secret = key(1)
	env.SetNode(node)
	peer, addr := identityOf(other), netip.AddrFrom4([4]byte{192, 0, 2, other})
	resources.KubeSpanIdentity.Put(env, identityOf(self))
	resources.PeerSpecs.ID(peer.PublicKey).Put(env, kubespan.PeerSpecSpec{
		Address: peer.Address.Addr(), AllowedIPs: []netip.Prefix{single(addr), single(peer.Address.Addr())}, Endpoints: []netip.AddrPort{netip.AddrPortFrom(addr, port)},
	})
	resources.PeersDecided.Put(env, resources.Milestone{})
	env.Start(tunnelController(disk, hostLedger, time.Now))
	return env
}

func runFarEnd(t *testing.T) {
	require.NoError(t, netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "wire", TxQLen: -1}, PeerName: "wire", PeerTxQLen: -1, PeerNamespace: netlink.NsPid(os.Getppid())}))
	for _, port := range []string{echoPort, apiServerPort} {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", ":"+port)
		require.NoError(t, err)
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				_, _ = io.Copy(conn, conn)
				_ = conn.Close()
			}
		}()
	}
	connectHost(t, 2)
	startHost(t, 2, 1)
	select {} // The near end kills this process.
}

// TestTunnel uses the kernel's WireGuard if it has one, and says which it used.
func TestTunnel(t *testing.T) {
	if os.Getenv(farEnd) != "" {
		runFarEnd(t)
	}
	ctx := t.Context()
	far := exec.CommandContext(ctx, os.Args[0], "-test.run=^TestTunnel$", "-test.timeout=5m")
	far.Env, far.Stdout, far.Stderr = append(os.Environ(), farEnd+"=1", "TMPDIR="+t.TempDir()), os.Stdout, os.Stderr
	require.NoError(t, far.Start())
	t.Cleanup(func() { _ = far.Wait() })
	require.EventuallyWithT(t, func(t *assert.CollectT) { ownnet.Shell(t, "ip link show wire") }, time.Minute, 20*time.Millisecond)

	connectHost(t, 1)
	dial := func(t require.TestingT, host, port string) net.Conn {
		conn, err := (&net.Dialer{Timeout: time.Minute}).DialContext(ctx, "tcp", net.JoinHostPort(host, port))
		require.NoError(t, err)
		return conn
	}
	var older net.Conn
	require.EventuallyWithT(t, func(t *assert.CollectT) { older = dial(t, "192.0.2.2", apiServerPort) }, time.Minute, 20*time.Millisecond)

	// The host's own rule has the first priority, and must outlast the mesh.
	ownnet.Shell(t, "ip rule add pref 32500 from 198.51.100.1 table 7")
	rulesBefore := ownnet.Shell(t, "ip rule list")
	env, peer := startHost(t, 1, 2), identityOf(2)
	env.Eventually(func(t *assert.CollectT) {
		status := resources.PeerStatuses.ID(peer.PublicKey).Get(env)
		require.NotNil(t, status, env.Wait(owner))
		assert.Equal(t, kubespan.PeerStateUp, status.State)
		assert.Zero(t, env.Wait(owner))
	})
	link, err := wireguard.EnsureLink(linkName)
	require.NoError(t, err)
	t.Log("in userspace:", link.Userspace)
	assert.Regexp(t, `32499:\s+from all fwmark 0x40`, ownnet.Shell(t, "ip rule list"))

	counters := func() *netlink.LinkStatistics {
		link, err := netlink.LinkByName(linkName)
		require.NoError(t, err)
		return link.Attrs().Statistics
	}
	echo := func(conn net.Conn, size int) {
		t.Helper()
		before, payload := counters(), bytes.Repeat([]byte{7}, size)
		require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		go func() { _, _ = conn.Write(payload) }()
		_, err = io.ReadFull(conn, make([]byte, size))
		require.NoError(t, err)
		require.NoError(t, conn.Close())
		assert.Greater(t, counters().TxBytes-before.TxBytes, uint64(size), "the data for %s went through the tunnel", conn.RemoteAddr())
		// The far end may not have noticed yet that the tunnel is up.
		if conn != older {
			assert.Greater(t, counters().RxBytes-before.RxBytes, uint64(size), "the echo from %s came through the tunnel", conn.RemoteAddr())
		}
	}
	echo(older, 1<<19)
	if link.Userspace {
		assert.NotContains(t, ownnet.Shell(t, "ip route get 192.0.2.2"), "mtu", "segments that are too large for the tunnel do not lower the MTU of its own path")
	}
	echo(dial(t, "192.0.2.2", echoPort), 1<<19)
	echo(dial(t, peer.Address.Addr().String(), echoPort), 1<<19)
	// This path is too narrow for the tunnel's packets.
	ownnet.Shell(t, "ip route add 192.0.2.2 dev wire mtu 1420")
	echo(dial(t, "192.0.2.2", echoPort), 20<<20)

	resources.PeerSpecs.ID(peer.PublicKey).Remove(env)
	env.Eventually(func(t *assert.CollectT) { assert.Empty(t, resources.PeerStatuses.List(env)) })
	require.NoError(t, wireguard.Converge(linkName, func(seen map[wireguard.Key]wireguard.PeerStatus) wireguard.Device {
		assert.Empty(t, seen)
		return wireguard.Device{}
	}))

	resources.Model.Remove(env)
	env.Eventually(func(t *assert.CollectT) {
		assert.NotContains(t, ownnet.Shell(t, "ip link"), linkName)
		assert.Equal(t, rulesBefore, ownnet.Shell(t, "ip rule list"))
		assert.False(t, nft.Exists(tableName))
		assert.NoDirExists(t, wireguard.SocketDir)
	})
}
