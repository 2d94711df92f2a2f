// Package netpolicy enforces Kubernetes's NetworkPolicies in the built-in pod network.
//
// Each node turns the policies into one nftables table that lists what its pods may do. A pod that
// the table does not name has no network, so a new one is never open before its policies apply,
// also while the agent is down.
//
// A worker may read only its own pods. So the control planes publish what policies select the
// others by: their labels, addresses and named ports.
package netpolicy

import (
	"maps"
	"math"
	"net/netip"
	"slices"

	"go4.org/netipx"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	netutils "k8s.io/utils/net"

	"github.com/tholepin/thole/internal/host/nft"
)

// pod is what a policy can ask of a pod. Nodes of other releases read its JSON.
type pod struct {
	Namespace string            `json:"namespace"`
	Labels    map[string]string `json:"labels,omitempty"`
	Addresses []netip.Addr      `json:"addresses"`
	Ports     []namedPort       `json:"ports,omitempty"`
}

type namedPort struct {
	Name     string          `json:"name"`
	Protocol corev1.Protocol `json:"protocol"`
	Number   uint16          `json:"number"`
}

type policy struct {
	namespace string
	spec      networkingv1.NetworkPolicySpec
}

type namespace struct {
	name   string
	labels map[string]string
}

// cluster is all that decides a node's filter.
type cluster struct {
	policies   []policy
	namespaces []namespace
	// local are the node's own pods, and remote all others.
	local, remote []pod
}

var everywhere = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}

var protocols = map[corev1.Protocol]uint8{corev1.ProtocolTCP: unix.IPPROTO_TCP, corev1.ProtocolUDP: unix.IPPROTO_UDP, corev1.ProtocolSCTP: unix.IPPROTO_SCTP}

// compile returns the connections that may leave and reach the node's pods. It relies on the API
// server's defaults: a policy lists its types, and a port has a protocol.
func compile(c cluster) (egress, ingress []nft.Connections) {
	local := byNamespace(c.local)
	all := index{namespaces: c.namespaces, pods: byNamespace(c.local, c.remote), selected: map[[3]string][]*pod{}}
	outIsolated, inIsolated := map[*pod]bool{}, map[*pod]bool{}
	for _, p := range c.policies {
		if len(local[p.namespace]) == 0 {
			continue
		}
		subjects := matching(local[p.namespace], selectorOf(&p.spec.PodSelector))
		if len(subjects) == 0 {
			continue
		}
		if slices.Contains(p.spec.PolicyTypes, networkingv1.PolicyTypeEgress) {
			mark(outIsolated, subjects)
			for _, rule := range p.spec.Egress {
				egress = append(egress, all.egress(subjects, all.peers(p.namespace, rule.To), rule.Ports)...)
			}
		}
		if slices.Contains(p.spec.PolicyTypes, networkingv1.PolicyTypeIngress) {
			mark(inIsolated, subjects)
			for _, rule := range p.spec.Ingress {
				ingress = append(ingress, ingressOf(subjects, all.peers(p.namespace, rule.From), rule.Ports)...)
			}
		}
	}
	return append(withoutPolicy(c.local, outIsolated), egress...), append(withoutPolicy(c.local, inIsolated), ingress...)
}

func mark(set map[*pod]bool, pods []*pod) {
	for _, p := range pods {
		set[p] = true
	}
}

// withoutPolicy returns what needs no rule: everything for a pod that no policy selects, and for
// any other its way to itself, which leads over the bridge if it goes through a Service.
func withoutPolicy(local []pod, isolated map[*pod]bool) []nft.Connections {
	all := []nft.Connections{{Peers: everywhere}}
	for i := range local {
		if own := addressesOf([]*pod{&local[i]}); isolated[&local[i]] {
			all = append(all, nft.Connections{Pods: own, Peers: own})
		} else {
			all[0].Pods = append(all[0].Pods, own...)
		}
	}
	return all
}

// peers are the other end of a rule.
type peers struct {
	pods   []*pod
	blocks []netip.Prefix
}

func (p peers) prefixes() []netip.Prefix { return append(addressesOf(p.pods), p.blocks...) }

func ingressOf(subjects []*pod, from peers, ports []networkingv1.NetworkPolicyPort) (all []nft.Connections) {
	sources := from.prefixes()
	numbered, named := splitPorts(ports)
	if len(ports) == 0 || len(numbered) > 0 {
		all = append(all, nft.Connections{Pods: addressesOf(subjects), Peers: sources, Ports: numbered})
	}
	for _, group := range resolve(named, subjects) {
		all = append(all, nft.Connections{Pods: group.addresses, Peers: sources, Ports: []nft.Ports{group.port}})
	}
	return all
}

func (x index) egress(subjects []*pod, to peers, ports []networkingv1.NetworkPolicyPort) (all []nft.Connections) {
	sources := addressesOf(subjects)
	numbered, named := splitPorts(ports)
	if len(ports) == 0 || len(numbered) > 0 {
		all = append(all, nft.Connections{Pods: sources, Peers: to.prefixes(), Ports: numbered})
	}
	if len(named) == 0 {
		return all
	}
	// Only a pod gives a name to a port.
	for _, group := range resolve(named, slices.Concat(to.pods, x.within(to.blocks))) {
		all = append(all, nft.Connections{Pods: sources, Peers: group.addresses, Ports: []nft.Ports{group.port}})
	}
	return all
}

func splitPorts(ports []networkingv1.NetworkPolicyPort) (numbered []nft.Ports, named []namedPort) {
	for _, port := range ports {
		protocol := corev1.ProtocolTCP
		if port.Protocol != nil {
			protocol = *port.Protocol
		}
		switch {
		case port.Port == nil:
			numbered = append(numbered, nft.Ports{Protocol: protocols[protocol], Last: math.MaxUint16})
		case port.Port.Type == intstr.String:
			named = append(named, namedPort{Name: port.Port.StrVal, Protocol: protocol})
		case port.EndPort != nil:
			numbered = append(numbered, nft.Ports{Protocol: protocols[protocol], First: uint16(port.Port.IntVal), Last: uint16(*port.EndPort)})
		default:
			numbered = append(numbered, nft.Ports{Protocol: protocols[protocol], First: uint16(port.Port.IntVal), Last: uint16(port.Port.IntVal)})
		}
	}
	return numbered, named
}

// portGroup is the pods on which a name stands for one port.
type portGroup struct {
	port      nft.Ports
	addresses []netip.Prefix
}

func resolve(names []namedPort, destinations []*pod) (groups []portGroup) {
	for _, destination := range destinations {
		for _, has := range destination.Ports {
			if !slices.Contains(names, namedPort{Name: has.Name, Protocol: has.Protocol}) {
				continue
			}
			port := nft.Ports{Protocol: protocols[has.Protocol], First: has.Number, Last: has.Number}
			at := slices.IndexFunc(groups, func(group portGroup) bool { return group.port == port })
			if at < 0 {
				at, groups = len(groups), append(groups, portGroup{port: port})
			}
			groups[at].addresses = append(groups[at].addresses, addressesOf([]*pod{destination})...)
		}
	}
	return groups
}

// index finds the peers of rules. Many rules have the same selectors, so it keeps what they select.
type index struct {
	namespaces []namespace
	pods       map[string][]*pod
	selected   map[[3]string][]*pod
}

func (x index) peers(own string, listed []networkingv1.NetworkPolicyPeer) (found peers) {
	if len(listed) == 0 {
		return peers{blocks: everywhere}
	}
	for _, peer := range listed {
		if peer.IPBlock != nil {
			found.blocks = append(found.blocks, blockOf(*peer.IPBlock)...)
		} else if peer.NamespaceSelector != nil || peer.PodSelector != nil {
			found.pods = append(found.pods, x.selectedBy(own, peer)...)
		}
	}
	return found
}

func (x index) selectedBy(own string, peer networkingv1.NetworkPolicyPeer) []*pod {
	key := [3]string{own, "", peer.PodSelector.String()}
	if peer.NamespaceSelector != nil {
		key[0], key[1] = "", peer.NamespaceSelector.String()
	}
	found, known := x.selected[key]
	if known {
		return found
	}
	pods := labels.Everything()
	if peer.PodSelector != nil {
		pods = selectorOf(peer.PodSelector)
	}
	if peer.NamespaceSelector == nil {
		found = matching(x.pods[own], pods)
	} else {
		namespaces := selectorOf(peer.NamespaceSelector)
		for _, candidate := range x.namespaces {
			if namespaces.Matches(labels.Set(candidate.labels)) {
				found = append(found, matching(x.pods[candidate.name], pods)...)
			}
		}
	}
	x.selected[key] = found
	return found
}

// within returns the pods that are in some blocks, each with only its addresses there.
func (x index) within(blocks []netip.Prefix) (found []*pod) {
	if len(blocks) == 0 {
		return nil
	}
	outside := func(addr netip.Addr) bool {
		return !slices.ContainsFunc(blocks, func(block netip.Prefix) bool { return block.Contains(addr) })
	}
	for _, name := range slices.Sorted(maps.Keys(x.pods)) {
		for _, p := range x.pods[name] {
			if len(p.Ports) > 0 {
				found = append(found, &pod{Ports: p.Ports, Addresses: slices.DeleteFunc(slices.Clone(p.Addresses), outside)})
			}
		}
	}
	return found
}

// blockOf reads a block as the API server does, which has admitted forms that netip refuses.
// One that cannot be read admits nothing.
func blockOf(block networkingv1.IPBlock) []netip.Prefix {
	var builder netipx.IPSetBuilder
	for i, text := range append([]string{block.CIDR}, block.Except...) {
		_, parsed, err := netutils.ParseCIDRSloppy(text)
		if err != nil {
			return nil
		}
		if prefix, _ := netipx.FromStdIPNet(parsed); i == 0 {
			builder.AddPrefix(prefix)
		} else {
			builder.RemovePrefix(prefix)
		}
	}
	set, err := builder.IPSet()
	if err != nil {
		return nil
	}
	return set.Prefixes()
}

// selectorOf selects nothing for a selector that is not valid.
func selectorOf(given *metav1.LabelSelector) labels.Selector {
	selector, err := metav1.LabelSelectorAsSelector(given)
	if err != nil {
		return labels.Nothing()
	}
	return selector
}

func matching(pods []*pod, selector labels.Selector) (found []*pod) {
	for _, p := range pods {
		if selector.Matches(labels.Set(p.Labels)) {
			found = append(found, p)
		}
	}
	return found
}

func byNamespace(lists ...[]pod) map[string][]*pod {
	grouped := map[string][]*pod{}
	for _, pods := range lists {
		for i := range pods {
			grouped[pods[i].Namespace] = append(grouped[pods[i].Namespace], &pods[i])
		}
	}
	return grouped
}

func addressesOf(pods []*pod) (prefixes []netip.Prefix) {
	for _, p := range pods {
		for _, addr := range p.Addresses {
			prefixes = append(prefixes, netip.PrefixFrom(addr, addr.BitLen()))
		}
	}
	return prefixes
}
