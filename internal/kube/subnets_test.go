package kube

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var podSubnets = []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16"), netip.MustParsePrefix("fd00::/48")}

func claiming(name string, created int64, subnets ...string) Node {
	node := Node{Name: name, Created: time.Unix(created, 0)}
	for _, subnet := range subnets {
		node.PodCIDRs = append(node.PodCIDRs, netip.MustParsePrefix(subnet))
	}
	return node
}

func TestTheOlderSubnetClaimWins(t *testing.T) {
	conflicts := new(SubnetClaims).Resolve([]Node{
		claiming("a-second-family", 5, "10.244.9.0/24", "fd00:0:0:1::/80"),
		claiming("after-a-loser", 6, "10.244.9.0/24"),
		claiming("outside", 0, "10.0.0.0/8"),
		claiming("owner", 1, "10.244.1.0/24", "fd00:0:0:1::/64"),
	}, podSubnets)
	assert.Len(t, conflicts, 1)
	assert.Equal(t, "its pod subnet fd00:0:0:1::/80 overlaps fd00:0:0:1::/64, which Node owner had first", conflicts["a-second-family"].String())
}

func TestAGrantedSubnetStaysWithItsNode(t *testing.T) {
	var claims SubnetClaims
	owner := claiming("owner", 5, "10.244.1.0/24")
	assert.Empty(t, claims.Resolve([]Node{claiming("claims-late", 1), owner}, podSubnets))

	late, sameSecond := claiming("claims-late", 1, "10.244.1.0/25"), claiming("a-same-second", 5, "10.244.1.128/25")
	assert.Len(t, claims.Resolve([]Node{sameSecond, late, owner}, podSubnets), 2)

	owner.UID, owner.Created = "registered again", time.Unix(9, 0)
	assert.Equal(t, "claims-late", claims.Resolve([]Node{late, owner}, podSubnets)["owner"].Owner)
}

func TestAdmitLeavesEveryDoubtToResolve(t *testing.T) {
	var claims SubnetClaims
	first, second := claiming("first", 5, "10.244.1.0/24"), claiming("second", 6, "10.244.2.0/24")
	claims.Resolve([]Node{first}, podSubnets)
	assert.True(t, claims.Admit(first, podSubnets))
	assert.True(t, claims.Admit(second, podSubnets))

	older := claiming("older", 1, "10.244.2.128/25")
	assert.False(t, claims.Admit(older, podSubnets))
	assert.Equal(t, "second", claims.Resolve([]Node{first, older, second}, podSubnets)["older"].Owner)
}

func TestSubnetConflictsMatchAComparisonOfAllPairs(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var nodes []Node
		var granted []netip.Prefix
		losers := map[string]bool{}
		for i := range 12 {
			subnet := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 244, byte(random.IntN(16)), byte(random.IntN(256))}), 21+random.IntN(6)).Masked()
			nodes = append(nodes, claiming(fmt.Sprint(99-i), int64(i), subnet.String()))
			if slices.ContainsFunc(granted, subnet.Overlaps) {
				losers[nodes[i].Name] = true
			} else {
				granted = append(granted, subnet)
			}
		}
		random.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
		got := map[string]bool{}
		for name := range new(SubnetClaims).Resolve(nodes, podSubnets) {
			got[name] = true
		}
		require.Equal(t, losers, got, "%v", nodes)
	}
}
