package mesh

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/resources/cluster"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/siderolabs/talos/pkg/machinery/resources/kubespan"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/tholepin/thole/internal/agent/reconcile/reconciletest"
	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/host/links"
	"github.com/tholepin/thole/internal/host/store"
	"github.com/tholepin/thole/internal/host/wireguard"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/resources"
	"github.com/tholepin/thole/internal/testutil/testconfig"
)

const meshOn = `machine: {network: {kubespan: {enabled: true}}}`

func prefixes(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

func key(n int) string { return wgtypes.Key{byte(n)}.String() }

// affiliate number n announces its own address, and more addresses or subnets.
func affiliate(n int, more ...string) cluster.AffiliateSpec {
	a := cluster.AffiliateSpec{
		NodeID: fmt.Sprint("id", n), Nodename: fmt.Sprint("n", n), Addresses: []netip.Addr{netip.AddrFrom4([4]byte{192, 0, 2, byte(n)})},
		KubeSpan: cluster.KubeSpanAffiliateSpec{PublicKey: key(n), Address: netip.MustParseAddr(fmt.Sprint("fd00::", n))},
	}
	for _, text := range more {
		if strings.Contains(text, "/") {
			a.KubeSpan.AdditionalAddresses = append(a.KubeSpan.AdditionalAddresses, netip.MustParsePrefix(text))
		} else {
			a.Addresses = append(a.Addresses, netip.MustParseAddr(text))
		}
	}
	return a
}

// testContext is the view of affiliate 1. Kubernetes, if it is up, confirms each affiliate's own
// address, and gives number n the subnet 10.244.n.0/24.
func testContext(kubernetesUp bool) claimContext {
	return claimContext{
		self: affiliate(1, "10.244.1.0/24"), subnet: netip.MustParsePrefix("fd00::/64"),
		network: config.Network{PodSubnets: prefixes("10.244.0.0/16"), ServiceSubnets: prefixes("10.96.0.0/12")},
		node: func(name string) (kube.Node, bool) {
			if !kubernetesUp {
				return kube.Node{}, false
			}
			return kube.Node{Name: name, Addresses: []netip.Addr{netip.MustParseAddr("192.0.2." + name[1:])}, PodCIDRs: prefixes("10.244." + name[1:] + ".0/24")}, true
		},
	}
}

func TestResolveClaims(t *testing.T) {
	excluding := affiliate(2, "192.0.2.3", "10.244.2.0/24")
	excluding.KubeSpan.ExcludeAdvertisedNetworks = prefixes("192.0.2.3/32", "10.244.2.128/25")
	for _, test := range []struct {
		name         string
		kubernetesUp bool
		two          cluster.AffiliateSpec
		extra        []string
		refused      []string
	}{
		{"its own", true, affiliate(2, "198.51.100.2", "fd00::2", "10.244.2.0/24"), []string{"10.244.2.0/24", "198.51.100.2/32"}, nil},
		{"less what it excludes", true, excluding, []string{"10.244.2.0/25"}, nil},
		{"another's address", true, affiliate(2, "192.0.2.3"), nil, []string{"192.0.2.3/32 belongs to n3"}},
		{"this node's address", false, affiliate(2, "192.0.2.1"), nil, []string{"192.0.2.1/32 belongs to n1"}},
		{"another's subnet", true, affiliate(2, "10.244.3.0/24"), nil, []string{"10.244.3.0/24 is outside its pod subnets"}},
		{"a subnet that is not for pods", false, affiliate(2, "0.0.0.0/0"), nil, []string{"0.0.0.0/0 is outside its pod subnets"}},
		{"a wider subnet with Kubernetes down", false, affiliate(2, "10.244.2.0/23"), nil, []string{"10.244.2.0/23 belongs to n3"}},
		{"addresses of other kinds", true, affiliate(2, "127.0.0.1", "10.96.0.1", "10.244.3.5", "fd00::3"), nil, []string{
			"127.0.0.1 cannot be a node's address", "10.96.0.1 cannot be a node's address", "10.244.3.5 cannot be a node's address", "fd00::3 cannot be a node's address",
		}},
	} {
		t.Run(test.name, func(t *testing.T) {
			cc := testContext(test.kubernetesUp)
			v := resolveClaims(cc, []cluster.AffiliateSpec{cc.self, test.two, affiliate(3, "10.244.3.0/24"), {NodeID: "no mesh"}})
			assert.Len(t, v.peers, 2)
			assert.ElementsMatch(t, prefixes(append(test.extra, "192.0.2.2/32", "fd00::2/128")...), v.peers[key(2)].AllowedIPs)
			assert.Equal(t, prefixes("10.244.3.0/24", "192.0.2.3/32", "fd00::3/128"), v.peers[key(3)].AllowedIPs)
			assert.Equal(t, test.refused, v.refused["n2"])
			assert.Empty(t, v.refused["n3"])
		})
	}
}

func TestANewcomerTakesNothing(t *testing.T) {
	claimable := []string{"192.0.2.1", "192.0.2.4", "192.0.2.5", "fd00::4", "10.244.4.0/24", "10.244.4.0/25", "10.244.0.0/16", "10.244.5.7/32", "10.244.9.0/24"}
	rapid.Check(t, func(t *rapid.T) {
		cc, settled := testContext(rapid.Bool().Draw(t, "Kubernetes up")), []cluster.AffiliateSpec{affiliate(4, "10.244.4.0/24"), affiliate(5, "10.244.5.0/24")}
		before := resolveClaims(cc, settled)
		newcomer := affiliate(rapid.SampledFrom([]int{2, 9}).Draw(t, "number"), rapid.SliceOf(rapid.SampledFrom(claimable)).Draw(t, "claims")...)
		newcomer.KubeSpan.PublicKey = key(rapid.IntRange(1, 6).Draw(t, "key"))
		newcomer.KubeSpan.Address = affiliate(rapid.IntRange(1, 6).Draw(t, "mesh address")).KubeSpan.Address

		cc.owners = before.owners
		all := rapid.Permutation(append(settled, newcomer)).Draw(t, "order")
		after := resolveClaims(cc, all)
		assert.Subset(t, after.peers, before.peers)
		granted := prefixes("192.0.2.1/32", "fd00::1/128", "10.244.1.0/24")
		for _, spec := range after.peers {
			for _, prefix := range spec.AllowedIPs {
				assert.False(t, slices.ContainsFunc(granted, prefix.Overlaps), "%s is granted twice", prefix)
				granted = append(granted, prefix)
			}
		}
	})
}

func TestTheOwnerKeepsAContestedAddressAcrossARestart(t *testing.T) {
	disk, err := store.Open(t.TempDir())
	require.NoError(t, err)
	run := func(arrivals ...[]cluster.AffiliateSpec) {
		env := reconciletest.New(t)
		env.SetNode(testconfig.Node(t, machine.TypeWorker, meshOn))
		resources.KubeSpanIdentity.Put(env, kubespan.IdentitySpec{Subnet: netip.MustParsePrefix("fd00::/64")})
		resources.LocalAffiliate.Put(env, resources.Announcement{Affiliate: affiliate(1)})
		defer env.Start(peersController(disk, kube.NewNodes()))()
		env.Eventually(func(t *assert.CollectT) { assert.Contains(t, env.Wait("kubespan-peers").Reason, "last known members") })
		for _, group := range arrivals {
			for _, a := range group {
				resources.Affiliates.ID(a.NodeID).Put(env, a)
			}
			resources.MembersLoaded.Put(env, resources.Milestone{})
			env.Eventually(func(t *assert.CollectT) { assert.NotNil(t, resources.PeerSpecs.ID(key(3)).Get(env)) })
		}
		env.Eventually(func(t *assert.CollectT) {
			diagnostic := resources.Diagnostics.ID("kubespan-peer-n2").Get(env)
			require.NotNil(t, diagnostic)
			assert.Contains(t, diagnostic.Message, "192.0.2.3/32 belongs to n3")
		})
	}
	first, impostor := affiliate(3), affiliate(2, "192.0.2.3")
	run([]cluster.AffiliateSpec{first}, []cluster.AffiliateSpec{impostor})
	run([]cluster.AffiliateSpec{impostor, first})
}

func TestTheOlderNodeKeepsItsPodSubnet(t *testing.T) {
	disk, err := store.Open(t.TempDir())
	require.NoError(t, err)
	const subnet, part = "10.244.3.0/24", "10.244.3.0/25"
	// The second agent starts while Kubernetes is down.
	for _, kubernetesUp := range []bool{true, false} {
		env, nodes := reconciletest.New(t), kube.NewNodes()
		controller := peersController(disk, nodes)
		if kubernetesUp {
			nodes.Replace(
				&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n3", CreationTimestamp: metav1.Unix(1, 0)}, Spec: corev1.NodeSpec{PodCIDRs: []string{subnet}}},
				&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n2", CreationTimestamp: metav1.Unix(2, 0)}, Spec: corev1.NodeSpec{PodCIDRs: []string{part}}})
		}
		env.SetNode(testconfig.Node(t, machine.TypeWorker, meshOn))
		resources.KubeSpanIdentity.Put(env, kubespan.IdentitySpec{Subnet: netip.MustParsePrefix("fd00::/64")})
		resources.LocalAffiliate.Put(env, resources.Announcement{Affiliate: affiliate(1)})
		resources.Affiliates.ID("id2").Put(env, affiliate(2, part))
		resources.Affiliates.ID("id3").Put(env, affiliate(3, subnet))
		resources.MembersLoaded.Put(env, resources.Milestone{})
		stop := env.Start(controller)
		env.Eventually(func(t *assert.CollectT) {
			diagnostic := resources.Diagnostics.ID("kubespan-peer-n2").Get(env)
			require.NotNil(t, diagnostic)
			assert.Regexp(t, part+" .* n3", diagnostic.Message)
		})
		assert.Contains(t, resources.PeerSpecs.ID(key(3)).Get(env).AllowedIPs, netip.MustParsePrefix(subnet))
		assert.NotContains(t, resources.PeerSpecs.ID(key(2)).Get(env).AllowedIPs, netip.MustParsePrefix(part))
		stop()
	}
}

func TestAdvance(t *testing.T) {
	first, second, roamed := netip.MustParseAddrPort("192.0.2.2:51820"), netip.MustParseAddrPort("198.51.100.2:51820"), netip.MustParseAddrPort("203.0.113.2:4000")
	var (
		status kubespan.PeerStatusSpec
		seen   wireguard.PeerStatus
		spec   kubespan.PeerSpecSpec
		none   netip.AddrPort
	)
	at := func(second int) time.Time { return time.Unix(1e9+int64(second), 0) }
	expect := func(second int, state kubespan.PeerState, change netip.AddrPort, why string) {
		t.Helper()
		var next netip.AddrPort
		status, next = advance(status, spec, seen, at(second))
		assert.Equal(t, state, status.State, why)
		assert.Equal(t, change, next, why)
		if next.IsValid() {
			seen.Endpoint = next
		}
	}
	const unknown, up, down = kubespan.PeerStateUnknown, kubespan.PeerStateUp, kubespan.PeerStateDown

	expect(0, unknown, none, "nothing to try")
	spec.Endpoints = []netip.AddrPort{first, second}
	expect(0, unknown, first, "the first is tried first")
	expect(14, unknown, none, "it has its time")
	expect(15, unknown, second, "then the next")
	expect(30, unknown, first, "and round again")
	seen = wireguard.PeerStatus{Endpoint: roamed, Handshake: at(31)}
	expect(32, up, none, "a learned endpoint is kept")
	status = kubespan.PeerStatusSpec{}
	expect(305, up, none, "also by a new agent")
	spec.Endpoints = spec.Endpoints[:1]
	expect(306, unknown, first, "until it falls silent")
	expect(321, down, none, "a sole candidate stays")
	seen.Endpoint = none
	expect(322, unknown, first, "but a new link is told of it")
	seen.Handshake = at(900)
	expect(901, up, none, "it may come back at any time")
}

func TestSteering(t *testing.T) {
	all := []peer{
		{up: true, spec: kubespan.PeerSpecSpec{Address: netip.MustParseAddr("fd00::2"), AllowedIPs: prefixes("10.244.2.0/24", "192.0.2.2/32", "fd00::2/128")}},
		{spec: kubespan.PeerSpecSpec{Address: netip.MustParseAddr("fd00::3"), AllowedIPs: prefixes("10.244.3.0/24", "192.0.2.3/32", "fd00::3/128")}},
	}
	node := testconfig.Node(t, machine.TypeWorker, meshOn)
	s := steering(node, all, nil)
	assert.Equal(t, slices.Concat(all[0].spec.AllowedIPs, all[1].spec.AllowedIPs), s.Destinations)
	assert.Equal(t, prefixes("192.0.2.3/32"), s.DirectHosts, "no pod is ever reached directly")
	assert.Equal(t, []uint16{2379, 2380, 6443, 50000, 50001}, s.DirectPorts)
	assert.Equal(t, 1420, s.MTU)

	node = testconfig.Node(t, machine.TypeWorker, meshOn, `machine: {network: {kubespan: {allowDownPeerBypass: true}}}`)
	assert.Equal(t, slices.Concat(all[0].spec.AllowedIPs, prefixes("fd00::3/128")), steering(node, all, nil).Destinations)
}

func TestUnannounced(t *testing.T) {
	disk, err := store.Open(t.TempDir())
	require.NoError(t, err)
	env, node := reconciletest.New(t), testconfig.Node(t, machine.TypeWorker, meshOn)
	expect := func(want, why string) {
		t.Helper()
		addrs, err := unannounced(env, disk, &node)
		require.NoError(t, err)
		assert.Equal(t, want, fmt.Sprint(addrs), why)
	}
	expect("[]", "a discovery service is reached outside the mesh")
	node.Discovery.Kubernetes = true
	expect("[198.51.100.10 2001:db8::10]", "nothing is known yet")
	status := resources.NodeStatuses.ID(node.Name())
	status.Put(env, k8s.NodeStatusSpec{Annotations: map[string]string{"networking.talos.dev/self-ips": "198.51.100.10,2001:db8::10"}})
	expect("[]", "the Node has both")
	status.Remove(env)
	node.Host.Addresses[0] = netip.MustParseAddr("198.51.100.11")
	expect("[198.51.100.11]", "the host has booted with another")
	node.Host.Addresses[0] = netip.MustParseAddr("198.51.100.10")
	status.Put(env, k8s.NodeStatusSpec{Annotations: map[string]string{"networking.talos.dev/self-ips": "198.51.100.10,2001:db8::10"}})
	expect("[198.51.100.10]", "the first is back, and the copy of the Node may be stale")
	node.Host.Addresses[0] = netip.MustParseAddr("198.51.100.11")
	node.Discovery.Service = ""
	status.Put(env, k8s.NodeStatusSpec{Annotations: map[string]string{"networking.talos.dev/self-ips": "198.51.100.11,2001:db8::10"}})
	expect("[198.51.100.11 2001:db8::10]", "someone has removed its ID and key")
}

func TestAddress(t *testing.T) {
	bond := links.Link{Default: true, MAC: net.HardwareAddr{2, 0, 0, 0, 0, 1}}
	card := links.Link{Physical: true, MAC: net.HardwareAddr{0x52, 0x54, 0, 0x12, 0x34, 0x56}}
	assert.Equal(t, [6]byte(bond.MAC), chooseMAC([]links.Link{bond}, wgtypes.Key{9}))
	assert.Equal(t, [6]byte{9}, chooseMAC([]links.Link{{Default: true}}, wgtypes.Key{9}))
	// The SHA-256 of "abc" ends in b00361a396177a9cb410ff61f20015ad.
	assert.Equal(t, "fd03:61a3:9617:7a02:5054:ff:fe12:3456/64", identity{MAC: chooseMAC([]links.Link{bond, card}, wgtypes.Key{})}.spec("abc").Address.String())
}
