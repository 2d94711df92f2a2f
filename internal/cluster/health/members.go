package health

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/cluster"
	corev1 "k8s.io/api/core/v1"

	"github.com/tholepin/thole/internal/resources"
)

// knownNodes merges the members from cluster discovery with Kubernetes's Nodes. Either
// may lack a machine: discovery forgets one that is down, and a new one has no Node
// yet.
func knownNodes(members []resources.Item[cluster.MemberSpec], objects []corev1.Node) []Node {
	var nodes []Node
	for _, object := range objects {
		_, controlPlane := object.Labels[constants.LabelNodeRoleControlPlane]
		nodes = append(nodes, Node{Name: object.Name, ControlPlane: controlPlane, Addresses: addressesOf(&object)})
	}
	for _, member := range members {
		i := slices.IndexFunc(nodes, func(n Node) bool { return n.Name == member.ID })
		if i < 0 {
			i, nodes = len(nodes), append(nodes, Node{Name: member.ID})
		}
		nodes[i].ControlPlane = member.Spec.MachineType.IsControlPlane()
		nodes[i].Addresses = union(nodes[i].Addresses, member.Spec.Addresses...)
	}
	nodes = slices.DeleteFunc(nodes, func(n Node) bool { return len(n.Addresses) == 0 })
	slices.SortFunc(nodes, func(a, b Node) int {
		switch {
		case a.ControlPlane == b.ControlPlane:
			return cmp.Compare(a.Name, b.Name)
		case a.ControlPlane:
			return -1
		default:
			return 1
		}
	})
	return nodes
}

// listedNodes returns the machines that the caller named, each with all its known addresses.
func listedNodes(controlPlanes, workers []netip.Addr, known []Node) []Node {
	var nodes []Node
	for i, addr := range slices.Concat(controlPlanes, workers) {
		n := Node{ControlPlane: i < len(controlPlanes)}
		owners := slices.DeleteFunc(slices.Clone(known), func(k Node) bool { return !slices.Contains(k.Addresses, addr.Unmap()) })
		if len(owners) == 1 {
			n.Name, n.Addresses = owners[0].Name, owners[0].Addresses
		}
		n.Addresses = union(n.Addresses, addr)
		nodes = append(nodes, n)
	}
	return nodes
}

// distinct drops a machine that was listed again, by the same or another address.
func distinct(nodes []*node) []*node {
	var kept []*node
	for _, n := range nodes {
		if !slices.ContainsFunc(kept, func(k *node) bool { return k.Name == n.Name && slices.Contains(k.Addresses, n.Addresses[0]) }) {
			kept = append(kept, n)
		}
	}
	return kept
}
