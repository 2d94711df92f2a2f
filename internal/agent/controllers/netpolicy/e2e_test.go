//go:build e2e

package netpolicy

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tholepin/thole/internal/host/nft"
	"github.com/tholepin/thole/test/e2e/ownnet"
)

func TestMain(m *testing.M) { ownnet.Main(m) }

// largeCluster has ten policies and 100 pods in each namespace, and 100 pods on each node, of
// different namespaces where there are enough. Each policy admits its own namespace, ten pods of
// another, and a block.
func largeCluster(t testing.TB, namespaces int) (c cluster) {
	for n := range namespaces {
		name := fmt.Sprint("n", n)
		c.namespaces = append(c.namespaces, namespace{name: name, labels: map[string]string{"name": name}})
		for app := range 10 {
			c.policies = append(c.policies, policyOf(t, name, fmt.Sprintf(`{podSelector: {matchLabels: {app: a%d}}, policyTypes: [Ingress, Egress],
ingress: [{from: [{podSelector: {}}, {namespaceSelector: {matchLabels: {name: n%d}}, podSelector: {matchLabels: {app: a%[1]d}}}], ports: [{port: http}, {port: 443}]}],
egress: [{to: [{namespaceSelector: {}, podSelector: {matchLabels: {app: a0, replica: "0"}}}, {ipBlock: {cidr: 192.0.2.0/24}}], ports: [{port: 53, protocol: UDP}]}]}`, app, (n+1)%namespaces)))
		}
		for i := range 100 {
			node := (n + i) % namespaces
			next := pod{
				Namespace: name, Labels: map[string]string{"app": fmt.Sprint("a", i/10), "replica": fmt.Sprint(i % 10)},
				// No two are neighbours, so that no set can be merged into ranges.
				Addresses: []netip.Addr{netip.AddrFrom4([4]byte{10, byte(n), byte(node), byte(2 * i)})}, Ports: []namedPort{{Name: "http", Protocol: "TCP", Number: 8080}},
			}
			if node == 0 {
				c.local = append(c.local, next)
			} else {
				c.remote = append(c.remote, next)
			}
		}
	}
	return c
}

func write(t testing.TB, c cluster) {
	filter := nft.PodFilter{Bridge: "pods"}
	filter.Egress, filter.Ingress = compile(c)
	require.NoError(t, filter.Write(tableName))
}

func TestALargeTableIsWrittenInOneTransaction(t *testing.T) {
	write(t, largeCluster(t, 100))
	// Each of the 100 local pods has two rules for itself, two for its ingress and one for its egress.
	assert.Equal(t, "500", ownnet.Shell(t, "nft list table inet "+tableName+" | grep -c return"))
}

// BenchmarkOneChange times what a node does for any change: it decides its whole table, and has the kernel replace it.
func BenchmarkOneChange(b *testing.B) {
	for _, namespaces := range []int{10, 100} {
		c := largeCluster(b, namespaces)
		b.Run(fmt.Sprintf("%d policies, %d pods", len(c.policies), len(c.local)+len(c.remote)), func(b *testing.B) {
			for b.Loop() {
				write(b, c)
			}
		})
	}
}
