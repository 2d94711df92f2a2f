package kube

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

// SubnetConflict is a pod subnet that a Node does not get, because it overlaps an older claim.
type SubnetConflict struct {
	Subnet netip.Prefix
	// Owner is the name of the Node with the older claim.
	Owner       string
	OwnerSubnet netip.Prefix
}

func (c SubnetConflict) String() string {
	return fmt.Sprintf("its pod subnet %s overlaps %s, which Node %s had first", c.Subnet, c.OwnerSubnet, c.Owner)
}

// SubnetClaims decides between Nodes whose pod subnets overlap. A kubelet may
// register its Node with any subnet, and Kubernetes does not check it against
// the others. The zero value is ready for use.
type SubnetClaims struct {
	// granted are the Nodes that got their subnets in the last call.
	granted map[claimant]bool
	// taken also has the subnets of the Nodes that have gone since that call.
	taken subnetIndex
}

// claimant identifies a Node, and differs for a later Node of the same name. A Node's
// subnets cannot change once set.
type claimant struct {
	name string
	uid  types.UID
}

// Resolve returns, by name, the Nodes that get none of their pod subnets.
//
// A Node that got its subnets in the last call keeps them. Among the rest the oldest
// Node wins, by its creation time, which only the API server can set. A Node with a
// subnet outside podSubnets has no claim, and so displaces no other.
func (s *SubnetClaims) Resolve(nodes []Node, podSubnets []netip.Prefix) map[string]SubnetConflict {
	var kept, others []Node
	for _, node := range nodes {
		switch {
		case len(node.PodCIDRs) == 0 || !node.SubnetsWithin(podSubnets):
		case s.granted[claimant{node.Name, node.UID}]:
			kept = append(kept, node)
		default:
			others = append(others, node)
		}
	}
	slices.SortFunc(others, func(a, b Node) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Name, b.Name)) })

	s.granted, s.taken = map[claimant]bool{}, subnetIndex{}
	conflicts := map[string]SubnetConflict{}
	for _, node := range slices.Concat(kept, others) {
		if conflict, found := s.grant(node); found {
			conflicts[node.Name] = conflict
		}
	}
	return conflicts
}

// Admit is Resolve for one Node that is new or has changed since. If it returns false, the Node may
// be in a conflict, and only Resolve can tell.
func (s *SubnetClaims) Admit(node Node, podSubnets []netip.Prefix) bool {
	if len(node.PodCIDRs) == 0 || !node.SubnetsWithin(podSubnets) || s.granted[claimant{node.Name, node.UID}] {
		return true
	}
	_, found := s.grant(node)
	return !found
}

func (s *SubnetClaims) grant(node Node) (conflict SubnetConflict, found bool) {
	if conflict, found = s.taken.conflict(node.PodCIDRs); !found {
		s.taken.add(node)
		s.granted[claimant{node.Name, node.UID}] = true
	}
	return conflict, found
}

// SubnetsWithin reports whether each of the Node's pod subnets lies in one of the given ones.
func (n Node) SubnetsWithin(podSubnets []netip.Prefix) bool {
	return !slices.ContainsFunc(n.PodCIDRs, func(subnet netip.Prefix) bool {
		return !slices.ContainsFunc(podSubnets, func(outer netip.Prefix) bool { return outer.Bits() <= subnet.Bits() && outer.Contains(subnet.Addr()) })
	})
}

// subnetIndex maps each granted subnet, and each prefix that contains one, to a
// grant within it. A look-up thus takes the same time in a cluster of any size.
type subnetIndex map[netip.Prefix]grant

type grant struct {
	owner  string
	subnet netip.Prefix
}

func (index subnetIndex) add(node Node) {
	for _, subnet := range node.PodCIDRs {
		for prefix := subnet; prefix.IsValid() && index[prefix] == (grant{}); prefix = parent(prefix) {
			index[prefix] = grant{node.Name, subnet}
		}
	}
}

func (index subnetIndex) conflict(subnets []netip.Prefix) (SubnetConflict, bool) {
	for _, subnet := range subnets {
		prefix := subnet
		for prefix.IsValid() && index[prefix] == (grant{}) {
			prefix = parent(prefix)
		}
		// Granted subnets are disjoint, so only the nearest entry can overlap.
		if nearest := index[prefix]; nearest.subnet.Overlaps(subnet) {
			return SubnetConflict{Subnet: subnet, Owner: nearest.owner, OwnerSubnet: nearest.subnet}, true
		}
	}
	return SubnetConflict{}, false
}

// parent returns the prefix that is one bit shorter, or an invalid one for a /0.
func parent(prefix netip.Prefix) netip.Prefix {
	return netip.PrefixFrom(prefix.Addr(), prefix.Bits()-1).Masked()
}
