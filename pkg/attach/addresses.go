package attach

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// candidate is a possible address of a machine, and the object and field that it came from.
type candidate struct {
	addr     netip.Addr
	external bool
	source   string
}

// candidatesOf returns those of the addresses that another host could dial.
func candidatesOf(source string, addresses []corev1.NodeAddress) []candidate {
	var candidates []candidate
	for _, address := range addresses {
		addr, err := netip.ParseAddr(address.Address)
		if prefix, prefixErr := netip.ParsePrefix(address.Address); prefixErr == nil {
			addr, err = prefix.Addr(), nil
		}
		// The ServerBindings of Sidero, a bare-metal provider, give addresses without a type.
		isIP := address.Type == corev1.NodeInternalIP || address.Type == corev1.NodeExternalIP || address.Type == ""
		if err == nil && isIP && addr.Unmap().IsGlobalUnicast() {
			candidates = append(candidates, candidate{addr: addr.Unmap(), external: address.Type == corev1.NodeExternalIP, source: source})
		}
	}
	return candidates
}

// isEndpoint reports whether an address is the cluster's endpoint. That may be a
// virtual IP or a control plane's own address; only the machine's Node shows which.
func (i *inventory) isEndpoint(addr netip.Addr) bool {
	endpoint, err := netip.ParseAddr(strings.Trim(i.cluster.text("spec.controlPlaneEndpoint.host"), "[]"))
	return err == nil && endpoint.Unmap() == addr
}

// collectAddresses adds the addresses in an object's field to a machine's candidates.
// It reports whether one of them is not the cluster's endpoint, so that no further
// source is needed.
func (i *inventory) collectAddresses(m *machine, o *object, field string) bool {
	var addresses []corev1.NodeAddress
	types := o.items(field, "type")
	for n, text := range o.items(field, "address") {
		address := corev1.NodeAddress{Type: corev1.NodeAddressType(types[n]), Address: text}
		if types[n] == text {
			address.Type = "" // The item is a plain string.
		}
		addresses = append(addresses, address)
	}
	candidates := candidatesOf(fmt.Sprintf("%s %s", o, field), addresses)
	if len(candidates) == 0 {
		m.sourceErrors = append(m.sourceErrors, fmt.Sprintf("%s: %s has no usable IP address", o, field))
	}
	m.candidates = append(m.candidates, candidates...)
	return slices.ContainsFunc(candidates, func(c candidate) bool { return !i.isEndpoint(c.addr) })
}

// assignAddresses gives each machine one address, or the reason why it has none.
func (i *inventory) assignAddresses(nodes []corev1.Node, preferIPv6 bool) []machine {
	machines := slices.Concat(i.machines, i.poolMembers(nodes))
	claims := map[netip.Addr]int{}
	for _, m := range machines {
		seen := map[netip.Addr]bool{}
		for _, c := range m.candidates {
			if !seen[c.addr] {
				seen[c.addr] = true
				claims[c.addr]++
			}
		}
	}

	for n := range machines {
		m := &machines[n]
		if m.LeftOut != "" {
			continue
		}
		var reported []candidate
		if node := m.node(nodes); node != nil {
			reported = candidatesOf("Node "+node.Name+" status.addresses", node.Status.Addresses)
		}
		confirmed := func(c candidate) bool {
			return slices.ContainsFunc(reported, func(r candidate) bool { return r.addr == c.addr })
		}
		virtual := func(c candidate) bool { return i.isEndpoint(c.addr) && !confirmed(c) }
		// Drop an address that several machines list, unless the Node confirms it: it is a
		// local bridge's, or a virtual IP.
		own := slices.DeleteFunc(slices.Clone(m.candidates), func(c candidate) bool { return claims[c.addr] > 1 && !confirmed(c) })
		if !slices.ContainsFunc(own, func(c candidate) bool { return !virtual(c) }) {
			own = append(own, reported...)
		}
		if len(own) == 0 {
			m.LeftOut = m.whyNoAddress()
			continue
		}
		best := slices.MinFunc(own, func(a, b candidate) int {
			return cmp.Or(
				trueFirst(!virtual(a), !virtual(b)),
				trueFirst(confirmed(a), confirmed(b)),
				trueFirst(preferIPv6 && a.addr.Is6(), preferIPv6 && b.addr.Is6()),
				trueFirst(!a.external, !b.external),
				trueFirst(a.addr.Is4(), b.addr.Is4()))
		})
		m.Address, m.Source = best.addr, best.source
	}
	return machines
}

func (m *machine) whyNoAddress() string {
	sourceErrors := slices.Clone(m.sourceErrors)
	if len(m.candidates) > 0 {
		sourceErrors = append(sourceErrors, m.candidates[0].source+" has only addresses that other machines have too")
	}
	return strings.Join(sourceErrors, "; ")
}

func (m *machine) node(nodes []corev1.Node) *corev1.Node {
	for n := range nodes {
		if nodes[n].Name == m.nodeName || m.providerID != "" && nodes[n].Spec.ProviderID == m.providerID {
			return &nodes[n]
		}
	}
	return nil
}

// poolMembers returns the members of pools that have no Machine of their own.
func (i *inventory) poolMembers(nodes []corev1.Node) []machine {
	var members []machine
	add := func(pool *object, field string, m machine) {
		id := cmp.Or(m.nodeName, m.providerID)
		if node := m.node(nodes); node != nil {
			m.nodeName, m.providerID = node.Name, node.Spec.ProviderID
		}
		if !slices.ContainsFunc(slices.Concat(i.machines, members), func(other machine) bool {
			return m.nodeName != "" && other.nodeName == m.nodeName || m.providerID != "" && other.providerID == m.providerID
		}) {
			m.Name, m.Phase = pool.GetName()+"/"+cmp.Or(m.nodeName, id), pool.text("status.phase")
			m.sourceErrors = []string{fmt.Sprintf("%s: %s has %s, and no Node with an address is known for it", pool, field, id)}
			m.leaveOutIfDeleting(pool)
			members = append(members, m)
		}
	}
	for _, pool := range i.pools {
		ids := pool.items("spec.providerIDList", "")
		for _, id := range ids {
			add(pool, "spec.providerIDList", machine{providerID: id})
		}
		for _, name := range pool.items("status.nodeRefs", "name") {
			// A name whose Node is unknown is skipped if the pool lists provider IDs, as it may
			// duplicate one of them.
			if m := (machine{nodeName: name}); len(ids) == 0 || m.node(nodes) != nil {
				add(pool, "status.nodeRefs", m)
			}
		}
	}
	return members
}
