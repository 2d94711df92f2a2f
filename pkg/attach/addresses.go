package attach

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// offer is an address that a source gives for a machine.
type offer struct {
	addr     netip.Addr
	external bool
	source   string
}

// offersOf keeps the addresses that another host could dial.
func offersOf(source string, addresses []corev1.NodeAddress) []offer {
	var offers []offer
	for _, address := range addresses {
		addr, err := netip.ParseAddr(address.Address)
		if prefix, prefixErr := netip.ParsePrefix(address.Address); prefixErr == nil {
			addr, err = prefix.Addr(), nil
		}
		// Sidero's bindings give no type.
		isIP := address.Type == corev1.NodeInternalIP || address.Type == corev1.NodeExternalIP || address.Type == ""
		if err == nil && isIP && addr.Unmap().IsGlobalUnicast() {
			offers = append(offers, offer{addr: addr.Unmap(), external: address.Type == corev1.NodeExternalIP, source: source})
		}
	}
	return offers
}

// isEndpoint reports whether an address is the cluster's endpoint. That is a
// virtual address or a control plane's own, and only its Node can tell which.
func (i *inventory) isEndpoint(addr netip.Addr) bool {
	endpoint, err := netip.ParseAddr(strings.Trim(i.cluster.text("spec.controlPlaneEndpoint.host"), "[]"))
	return err == nil && endpoint.Unmap() == addr
}

// ask takes the addresses in a field, and reports whether they end the search.
func (i *inventory) ask(m *machine, o *object, field string) bool {
	var addresses []corev1.NodeAddress
	types := o.items(field, "type")
	for n, text := range o.items(field, "address") {
		address := corev1.NodeAddress{Type: corev1.NodeAddressType(types[n]), Address: text}
		if types[n] == text {
			address.Type = "" // The item is a plain string.
		}
		addresses = append(addresses, address)
	}
	offers := offersOf(fmt.Sprintf("%s %s", o, field), addresses)
	if len(offers) == 0 {
		m.lacks = append(m.lacks, fmt.Sprintf("%s: %s has no usable IP address", o, field))
	}
	m.offers = append(m.offers, offers...)
	return slices.ContainsFunc(offers, func(o offer) bool { return !i.isEndpoint(o.addr) })
}

// place gives each machine one address, or the reason why it has none.
func (i *inventory) place(nodes []corev1.Node, preferIPv6 bool) []machine {
	machines := slices.Concat(i.machines, i.poolMembers(nodes))
	claims := map[netip.Addr]int{}
	for _, m := range machines {
		seen := map[netip.Addr]bool{}
		for _, o := range m.offers {
			if !seen[o.addr] {
				seen[o.addr] = true
				claims[o.addr]++
			}
		}
	}

	for n := range machines {
		m := &machines[n]
		if m.LeftOut != "" {
			continue
		}
		var reported []offer
		if node := m.node(nodes); node != nil {
			reported = offersOf("Node "+node.Name+" status.addresses", node.Status.Addresses)
		}
		confirmed := func(o offer) bool {
			return slices.ContainsFunc(reported, func(r offer) bool { return r.addr == o.addr })
		}
		virtual := func(o offer) bool { return i.isEndpoint(o.addr) && !confirmed(o) }
		// An address that several machines give is a bridge's, or floats between them.
		own := slices.DeleteFunc(slices.Clone(m.offers), func(o offer) bool { return claims[o.addr] > 1 && !confirmed(o) })
		if !slices.ContainsFunc(own, func(o offer) bool { return !virtual(o) }) {
			own = append(own, reported...)
		}
		if len(own) == 0 {
			m.LeftOut = m.whyNoAddress()
			continue
		}
		best := slices.MinFunc(own, func(a, b offer) int {
			return cmp.Or(
				before(!virtual(a), !virtual(b)),
				before(confirmed(a), confirmed(b)),
				before(preferIPv6 && a.addr.Is6(), preferIPv6 && b.addr.Is6()),
				before(!a.external, !b.external),
				before(a.addr.Is4(), b.addr.Is4()))
		})
		m.Address, m.Source = best.addr, best.source
	}
	return machines
}

func (m *machine) whyNoAddress() string {
	lacks := slices.Clone(m.lacks)
	if len(m.offers) > 0 {
		lacks = append(lacks, m.offers[0].source+" has only addresses that other machines have too")
	}
	return strings.Join(lacks, "; ")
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
			m.lacks = []string{fmt.Sprintf("%s: %s has %s, and no Node with an address is known for it", pool, field, id)}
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
			// Without its Node, there is no telling which provider ID a name repeats.
			if m := (machine{nodeName: name}); len(ids) == 0 || m.node(nodes) != nil {
				add(pool, "status.nodeRefs", m)
			}
		}
	}
	return members
}
