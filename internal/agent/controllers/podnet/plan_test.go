package podnet

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/internal/host/links"
	"github.com/tholepin/thole/internal/kube"
)

func testNode(name, subnet string, addresses ...string) kube.Node {
	node := kube.Node{Name: name}
	if subnet != "" {
		node.PodCIDRs = []netip.Prefix{netip.MustParsePrefix(subnet)}
	}
	for _, address := range addresses {
		node.Addresses = append(node.Addresses, netip.MustParseAddr(address))
	}
	return node
}

func planFor(self kube.Node, local netip.Addr, all []kube.Node, conflicts map[string]kube.SubnetConflict, mesh bool) (*plan, []error) {
	return newPlan(newSite(self, netip.PrefixFrom(local, 24), []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")}, 1500, mesh), all, conflicts)
}

func planTunnel(self kube.Node, local netip.Addr, all []kube.Node, conflicts map[string]kube.SubnetConflict) (links.VXLAN, []error) {
	whole, problems := planFor(self, local, all, conflicts, false)
	return whole.wholeTunnel(), problems
}

func TestPlainRoutesNeedTwoNodesOfOneNetworkThatAskForThem(t *testing.T) {
	asks := func(node kube.Node) kube.Node {
		node.Annotations = map[string]string{routesAnnotation: "true"}
		return node
	}
	self, near, far := testNode("self", "10.244.1.0/24", "192.0.2.1"), testNode("peer", "10.244.2.0/24", "192.0.2.2"), testNode("peer", "10.244.2.0/24", "198.51.100.2")
	direct := func(self, peer kube.Node, mesh bool) bool {
		whole, _ := planFor(self, self.Addresses[0], []kube.Node{peer}, nil, mesh)
		return whole.wholeTunnel().Peers[0].Direct
	}
	assert.True(t, direct(asks(self), asks(near), false))
	assert.False(t, direct(asks(self), asks(near), true), "with the mesh")
	assert.False(t, direct(asks(self), asks(far), false))
	assert.False(t, direct(asks(self), near, false))
	assert.False(t, direct(self, asks(near), false))
}

func TestAnAddressIsAdmittedWhileAnyPeerHasIt(t *testing.T) {
	self, a, b := testNode("self", "10.244.1.0/24", "192.0.2.1"), testNode("a", "", "192.0.2.2", "203.0.113.1"), testNode("b", "", "192.0.2.3", "203.0.113.1")
	whole, _ := planFor(self, self.Addresses[0], []kube.Node{a, b}, nil, false)
	change := func(name string, addresses ...string) string {
		removed, added := whole.set(name, peer{addresses: testNode(name, "", addresses...).Addresses})
		return fmt.Sprint(removed, added)
	}
	assert.Equal(t, "[192.0.2.2] []", change("a"))
	assert.Equal(t, "[192.0.2.3] [192.0.2.4]", change("b", "192.0.2.4", "203.0.113.1"))
	assert.Equal(t, "[192.0.2.4 203.0.113.1] []", change("b"))
	assert.Empty(t, whole.peers)
}

func TestPlanTunnel(t *testing.T) {
	self, peer := testNode("self", "10.244.1.0/24", "192.0.2.1", "2001:db8::1"), testNode("peer", "10.244.2.0/24", "2001:db8::2", "192.0.2.2")
	all := []kube.Node{
		self, peer, testNode("new", "", "192.0.2.3"), testNode("unregistered", "10.244.4.0/24"), testNode("six", "10.244.5.0/24", "2001:db8::5"),
		testNode("outside", "192.0.2.0/24", "192.0.2.6"), testNode("wider", "10.244.0.0/15", "192.0.2.7"), testNode("overlapping", "10.244.1.128/25", "192.0.2.8"),
	}

	tunnel, problems := planTunnel(self, self.Addresses[0], all, nil)
	assert.Equal(t, 1450, tunnel.MTU)
	require.Len(t, tunnel.Peers, 1)
	require.Len(t, problems, 4)
	for _, name := range []string{"six", "outside", "wider", "overlapping"} {
		assert.ErrorContains(t, errors.Join(problems...), "Node "+name+":")
	}

	theirs, _ := planTunnel(peer, peer.Addresses[1], all[:2], nil)
	assert.Equal(t, theirs.Local, tunnel.Peers[0], "both ends derive the same")
	assert.NotEqual(t, theirs.Local.MAC, tunnel.Local.MAC)
	assert.EqualValues(t, 0b10, tunnel.Local.MAC[0]&0b11)

	tunnel, _ = planTunnel(self, self.Addresses[1], all, nil)
	assert.Equal(t, 1430, tunnel.MTU)
	assert.Len(t, tunnel.Peers, 2)
}

func TestAYoungerNodeDrawsNoTrafficFromAThird(t *testing.T) {
	self, owner := testNode("self", "10.244.1.0/24", "192.0.2.1"), testNode("owner", "10.244.2.0/24", "192.0.2.2")
	subnets := []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")}
	for _, subnet := range []string{"10.244.2.0/24", "10.244.2.128/25", "10.244.2.0/23"} {
		younger := testNode("a-younger", subnet, "192.0.2.3")
		younger.Created = owner.Created.Add(time.Second)
		all := []kube.Node{younger, owner, self}

		tunnel, problems := planTunnel(self, self.Addresses[0], all, new(kube.SubnetClaims).Resolve(all, subnets))
		assert.Empty(t, problems)
		require.Len(t, tunnel.Peers, 1, subnet)
		assert.Equal(t, owner.Addresses[0], tunnel.Peers[0].Host)
	}
}

func TestPlanFilter(t *testing.T) {
	self, peer := testNode("self", "10.244.1.0/24", "203.0.113.1"), testNode("peer", "10.244.2.0/24", "192.0.2.2", "2001:db8::2", "203.0.113.2")
	local := netip.MustParseAddr("192.0.2.1")
	whole, _ := planFor(self, local, []kube.Node{peer, self}, nil, false)
	filter := whole.filter()
	assert.ElementsMatch(t, peer.Addresses, filter.Peers)
	assert.Equal(t, []netip.Addr{local, self.Addresses[0]}, filter.Own)
}

func TestCNIConfig(t *testing.T) {
	assert.JSONEq(t, `{"cniVersion": "1.0.0", "name": "thole", "plugins": [
		{"type": "bridge", "bridge": "thole-pods", "mtu": 1370, "isDefaultGateway": true, "forceAddress": true, "hairpinMode": true,
		 "ipam": {"type": "host-local", "dataDir": "/run/thole/ipam", "ranges": [[{"subnet": "10.244.1.0/24"}], [{"subnet": "fd00:1::/64"}]]}},
		{"type": "portmap", "capabilities": {"portMappings": true}}]}`,
		string(cniConfig([]netip.Prefix{netip.MustParsePrefix("10.244.1.0/24"), netip.MustParsePrefix("fd00:1::/64")}, 1370)))
}

func TestIsFlannel(t *testing.T) {
	pod := func(namespace, kind, name string) *corev1.Pod {
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, OwnerReferences: []metav1.OwnerReference{{Kind: kind, Name: name, Controller: new(true)}}}}
	}
	assert.True(t, isFlannel(pod("kube-system", "DaemonSet", "kube-flannel")))
	assert.True(t, isFlannel(pod("kube-flannel", "DaemonSet", "kube-flannel-ds")))
	assert.False(t, isFlannel(pod("default", "DaemonSet", "kube-flannel")))
	assert.False(t, isFlannel(pod("kube-system", "ReplicaSet", "kube-flannel")))
	assert.False(t, isFlannel(&corev1.Pod{}))
}

func TestChainedPluginsStay(t *testing.T) {
	subnets := []netip.Prefix{netip.MustParsePrefix("10.244.1.0/24")}
	withIstio := func(mtu int) string {
		return strings.TrimSuffix(string(cniConfig(subnets, mtu)), "]\n}\n") + `,{"type":"istio-cni","exclude_namespaces":["kube-system"]}]}`
	}
	wanted := cniConfig(subnets, 1370)
	assert.Equal(t, withIstio(1370), string(keepChained(wanted, []byte(withIstio(1370)))))
	assert.JSONEq(t, withIstio(1370), string(keepChained(wanted, []byte(withIstio(1450)))))
	for _, current := range []string{"", "{", "null", `{"plugins": [1, {}, {"type": "portmap"}]}`, string(cniConfig(subnets, 1450))} {
		assert.Equal(t, wanted, keepChained(wanted, []byte(current)), current)
	}
}
