//go:build e2e && linux

package discovery_test

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"net/netip"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/tholepin/thole/pkg/localcluster"
	"github.com/tholepin/thole/test/e2e/harness"
)

const (
	meshOn  = `machine: {network: {kubespan: {enabled: true}}}`
	meshOff = `machine: {network: {kubespan: {enabled: false}}}`
)

// shell runs a script in a node.
func (c *cluster) shell(t require.TestingT, ip, script string) string {
	return c.OnNode(ip, "sh", "-ec", script).Run(t)
}

func (c *cluster) podIP(t require.TestingT, pod string) string {
	return c.Kubectl("get", "pod", pod, "-o", "jsonpath={.status.podIP}").Run(t)
}

// expectPeers waits until each of the nodes has that many peers up.
func (c *cluster) expectPeers(t *testing.T, count int, ips ...string) {
	t.Helper()
	for _, ip := range ips {
		harness.Eventually(t, func(t *assert.CollectT) {
			peers := c.get(t, ip, "kubespanpeerstatuses")
			assert.Equal(t, count, strings.Count(fmt.Sprint(peers), " up "), "on %s: %v", ip, peers)
		})
	}
}

// fetch has the pod "client" get the page of "server", which is on another node.
func (c *cluster) fetch(t require.TestingT) (string, error) {
	return c.Kubectl("exec", "client", "--", "timeout", "2", "wget", "-qO-", "http://"+c.podIP(t, "server")+":8080").Try()
}

func (c *cluster) expectFetch(t *testing.T) {
	t.Helper()
	harness.Eventually(t, func(t *assert.CollectT) {
		page, err := c.fetch(t)
		require.NoError(t, err)
		assert.Equal(t, "hello from server", page)
	})
}

// readable reports whether the page shows on the cluster's bridge as it is fetched.
func (c *cluster) readable(t *testing.T) bool {
	t.Helper()
	bridge, err := netlink.LinkByName(c.Bridge())
	require.NoError(t, err)
	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	defer unix.Close(socket)
	index, everyProtocol := bridge.Attrs().Index, binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})
	require.NoError(t, unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 64<<20))
	require.NoError(t, unix.SetsockoptPacketMreq(socket, unix.SOL_PACKET, unix.PACKET_ADD_MEMBERSHIP, &unix.PacketMreq{Ifindex: int32(index), Type: unix.PACKET_MR_PROMISC}))
	require.NoError(t, unix.Bind(socket, &unix.SockaddrLinklayer{Ifindex: index, Protocol: everyProtocol}))

	c.expectFetch(t)

	stats, err := unix.GetsockoptTpacketStats(socket, unix.SOL_PACKET, unix.PACKET_STATISTICS)
	require.NoError(t, err)
	require.Zero(t, stats.Drops)
	require.NotZero(t, stats.Packets)
	frame := make([]byte, 1<<17)
	for range stats.Packets {
		size, err := unix.Read(socket, frame)
		require.NoError(t, err)
		if bytes.Contains(frame[:size], []byte("hello from server")) {
			return true
		}
	}
	return false
}

func (c *cluster) inClear(t *testing.T) {
	c.WebPod(t, "client", c.names[1])
	c.WebPod(t, "server", c.names[2])
	assert.True(t, c.readable(t))
}

func (c *cluster) meshOn(t *testing.T) {
	for _, ip := range c.IPs {
		c.shell(t, ip, "for f in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 1 >$f; done")
	}
	// The control plane will have this worker's key before the worker has its key,
	// and the other worker has the control plane's before it has told its own.
	c.Patch(t, c.IPs[1], meshOn)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, c.Kubectl("get", "node", c.names[1], "-o", "yaml").Run(t), "kubespan-public-key")
	})
	c.Patch(t, c.IPs[0], meshOn)
	c.expectPeers(t, 1, c.IPs[:2]...)
	c.Patch(t, c.IPs[2], meshOn)
	c.expectPeers(t, 2, c.IPs...)
	assert.False(t, c.readable(t))
}

func (c *cluster) podMTU(t *testing.T) {
	c.WebPod(t, "sized", c.names[2])
	assert.Equal(t, "1370", c.Kubectl("exec", "sized", "--", "cat", "/sys/class/net/eth0/mtu").Run(t))

	// The other pod is older than the mesh, and still has the larger MTU.
	c.Kubectl("exec", "sized", "--", "dd", "if=/dev/urandom", "of=/tmp/large", "bs=1M", "count=8").Run(t)
	fragments := func() string {
		return c.shell(t, c.IPs[2], `awk '$1 == "Ip:" { if (!n) { for (i = 1; i <= NF; i++) if ($i == "FragCreates") n = i } else print $n }' /proc/net/snmp`)
	}
	before := fragments()
	require.NotEmpty(t, before)
	size := c.Kubectl("exec", "client", "--", "sh", "-c", "timeout 60 wget -qO- http://"+c.podIP(t, "sized")+":8080/large | wc -c").Run(t)
	assert.Equal(t, strconv.Itoa(8<<20), size)
	assert.Equal(t, before, fragments())
}

// routing prints all that the mesh adds to a node.
const routing = `(ip rule; ip -6 rule; ip route show table all) | grep -E '(lookup|table) 18[01]' || true
nft list tables | grep kubespan || true; ip -br link | grep -o '^kubespan' || true`

func (c *cluster) repair(t *testing.T) {
	ip := c.IPs[1]
	intact := c.shell(t, ip, routing)
	assert.Equal(t, 2, strings.Count(intact, "32500:\tfrom all fwmark 0x40/0x60 lookup 180"), intact)
	for _, damage := range []string{"ip rule del table 180; ip -6 rule del table 180", "ip route flush table 180", "nft delete table inet thole-kubespan", "ip link del kubespan"} {
		began := time.Now()
		c.shell(t, ip, damage)
		harness.Eventually(t, func(t *assert.CollectT) { assert.Equal(t, intact, c.shell(t, ip, routing)) })
		t.Logf("%s: mended after %s", damage, time.Since(began))
	}
	c.expectPeers(t, 2, ip)
	assert.False(t, c.readable(t))
}

func (c *cluster) impostor(t *testing.T) {
	key := base64.StdEncoding.EncodeToString(bytes.Repeat([]byte{7}, 32))
	subnet := c.Kubectl("get", "node", c.names[2], "-o", "jsonpath={.spec.podCIDR}").Run(t)
	meshIP := netip.MustParseAddr(c.Kubectl("get", "node", c.names[2], "-o", `jsonpath={.metadata.annotations.networking\.talos\.dev/kubespan-ip}`).Run(t)).As16()
	meshIP[8] ^= 0xff
	c.addNode(t, "0impostor", map[string]string{
		"networking.talos.dev/self-ips":            c.IPs[2],
		"networking.talos.dev/assigned-prefixes":   subnet,
		"networking.talos.dev/kubespan-ip":         netip.AddrFrom16(meshIP).String(),
		"networking.talos.dev/kubespan-public-key": key,
	})
	c.expectDiagnostic(t, c.IPs[1], "the mesh refuses some of what 0impostor announces")
	assert.Equal(t, []string{netip.AddrFrom16(meshIP).String() + "/128"}, c.get(t, c.IPs[1], "kubespanpeerspecs", key)[0].Spec.AllowedIPs)
	assert.False(t, c.readable(t))
	c.Kubectl("delete", "node", "0impostor").Run(t)
	c.expectMembers(t, c.IPs...)
}

// host runs a command outside the nodes.
func host(t *testing.T, args ...string) {
	t.Helper()
	harness.Command{Args: args}.Run(t)
}

// port is the host's end of the link of the node that runs "server".
func (c *cluster) port() string { return c.Bridge() + "n3" }

func (c *cluster) partition(t *testing.T) {
	host(t, "ip", "link", "set", c.port(), "nomaster")
	_, err := c.fetch(t)
	require.Error(t, err)
	host(t, "ip", "link", "set", c.port(), "master", c.Bridge())
	assert.False(t, c.readable(t))
	c.expectPeers(t, 2, c.IPs...)
}

// agentKilled leaves the new agent no way to the API but the mesh.
func (c *cluster) agentKilled(t *testing.T) {
	const link = "cat /sys/class/net/kubespan/ifindex"
	ip := c.IPs[2]
	before := c.shell(t, ip, link)
	c.shell(t, c.IPs[0], `nft 'add table ip closed; add chain ip closed in { type filter hook input priority 0; }
		add rule ip closed in iifname eth0 ip saddr `+ip+` tcp dport 6443 drop'`)
	defer c.shell(t, c.IPs[0], "nft delete table ip closed")
	// The agent holds this file open, and no other process of the node does.
	c.shell(t, ip, `kill -9 "$(find /proc/[0-9]*/fd -lname /run/thole/agent.lock 2>/dev/null | cut -d/ -f3)"`)
	assert.False(t, c.readable(t))
	c.expectPeers(t, 2, c.IPs...)
	assert.Equal(t, before, c.shell(t, ip, link))
	c.expectAnnotationsBack(t, 2, "networking.talos.dev/kubespan-endpoints")
}

// readdress changes a node's address, and waits until the control plane knows.
func (c *cluster) readdress(t *testing.T, node int, address, gateway string) {
	t.Helper()
	c.shell(t, c.IPs[node], "ip -4 addr flush dev eth0; ip addr add "+address+"/24 dev eth0; ip route add default via "+gateway)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, []string{address}, c.get(t, c.IPs[0], "members", c.names[node])[0].Spec.Addresses)
	})
}

func (c *cluster) powerCut(t *testing.T) {
	require.NoError(t, c.Stop(t.Context(), localcluster.StopOptions{Kill: true}))
	workers, began := c.IPs[1:], time.Now()
	require.NoError(t, c.Start(t.Context(), localcluster.StartOptions{Nodes: []netip.Addr{netip.MustParseAddr(workers[0]), netip.MustParseAddr(workers[1])}}))
	// There is no API server, so these come from the disk.
	c.expectMembers(t, workers...)
	c.expectPeers(t, 1, workers...)
	t.Logf("the workers found each other after %s", time.Since(began))

	require.NoError(t, c.Start(t.Context(), localcluster.StartOptions{}))
	c.expectPeers(t, 2, c.IPs...)
	assert.False(t, c.readable(t))
}

func (c *cluster) meshOff(t *testing.T) {
	// One worker goes before the control plane, and one after.
	for _, ip := range []string{c.IPs[1], c.IPs[0], c.IPs[2]} {
		c.Talosctl(ip, "--endpoints", ip, "patch", "mc", "--patch", meshOff).Run(t)
		harness.Eventually(t, func(t *assert.CollectT) { assert.Empty(t, c.shell(t, ip, routing)) })
	}
	assert.NotContains(t, c.Kubectl("get", "nodes", "-o", "jsonpath={.items[*].metadata.annotations}").Run(t), "kubespan")
	assert.True(t, c.readable(t))
}

// behindNAT moves the node of "server" to a private subnet, from which it can
// open connections and to which nobody has a route.
func (c *cluster) behindNAT(t *testing.T) {
	const patch = `machine: {network: {kubespan: {enabled: true, advertiseKubernetesNetworks: true, harvestExtraEndpoints: true}}}`
	public := c.CIDR().Addr().As4()
	public[3] = 200
	outside := netip.AddrFrom4(public)

	router := exec.CommandContext(t.Context(), "sleep", "infinity")
	router.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	require.NoError(t, router.Start())
	t.Cleanup(func() { _ = router.Wait() })
	pid := strconv.Itoa(router.Process.Pid)

	c.Patch(t, c.IPs[2], patch)
	host(t, "ip", "link", "add", c.Bridge()+"nat", "up", "master", c.Bridge(), "type", "veth", "peer", "name", "wan", "netns", pid)
	host(t, "ip", "link", "set", c.port(), "netns", pid, "name", "lan")
	host(t, "nsenter", "--target", pid, "--net", "sh", "-ec", fmt.Sprintf(`
		ip addr add %s/24 dev wan; ip link set wan up; ip addr add 192.168.77.1/24 dev lan; ip link set lan up
		echo 1 >/proc/sys/net/ipv4/ip_forward
		nft 'add table ip nat; add chain ip nat out { type nat hook postrouting priority 100; }; add rule ip nat out oifname wan masquerade random'`, outside))
	c.readdress(t, 2, "192.168.77.2", "192.168.77.1")
	_, err := c.fetch(t)
	require.Error(t, err, "the node must be out of reach without the mesh")

	c.Patch(t, c.IPs[0]+","+c.IPs[1], patch)
	c.expectPeers(t, 2, c.IPs[:2]...)
	assert.Contains(t, fmt.Sprint(c.get(t, c.IPs[0], "kubespanendpoints")), outside.String())
	assert.False(t, c.readable(t))
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Contains(t, c.Kubectl("logs", "--request-timeout=3s", "server").Run(t), "serving")
	})
}
