package mesh

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/resources/cluster"
	"github.com/siderolabs/talos/pkg/machinery/resources/kubespan"
	"go4.org/netipx"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/tholepin/thole/internal/config"
	"github.com/tholepin/thole/internal/kube"
)

// claimContext is what the affiliates' claims are checked against.
type claimContext struct {
	self    cluster.AffiliateSpec
	subnet  netip.Prefix
	network config.Network
	// node returns the Node with a name, and whether the answer is reliable. A Node that is known
	// not to exist is a reliable answer, with no addresses and no subnets.
	node func(name string) (kube.Node, bool)
	// conflicts has, by name, the Nodes whose pod subnets overlap those of an older Node.
	conflicts map[string]kube.SubnetConflict
	// owners maps each key and prefix to the node ID that it was last granted to.
	owners map[string]string
}

// allocation says which peer gets which key and prefixes.
type allocation struct {
	// peers is indexed by public key.
	peers map[string]kubespan.PeerSpecSpec
	// refused has the reasons for refused claims, by the affiliate's label.
	refused map[string][]string
	// owners maps each granted key and prefix to a node ID. contested is the part of it that
	// another affiliate also claims.
	owners, contested map[string]string
}

// claim is an affiliate's claim to a public key or, if prefix is valid, to a prefix.
type claim struct {
	by     *cluster.AffiliateSpec
	what   string
	prefix netip.Prefix
	// confirmed is true if the affiliate's Kubernetes Node agrees with the claim.
	confirmed bool
}

// resolveClaims grants each key and prefix to at most one affiliate. If several claim the same one,
// this node comes first, then an affiliate whose Node confirms the claim, then the previous owner.
func resolveClaims(cc claimContext, affiliates []cluster.AffiliateSpec) allocation {
	r := &resolver{context: cc, granted: map[string]*cluster.AffiliateSpec{}, allocation: allocation{
		peers: map[string]kubespan.PeerSpecSpec{}, refused: map[string][]string{}, owners: map[string]string{}, contested: map[string]string{},
	}}
	r.reserveOwn()

	var keys, prefixes []claim
	for i, a := range affiliates {
		if a.NodeID == cc.self.NodeID || a.KubeSpan.PublicKey == "" {
			continue
		}
		// Compare decoded keys, since one key has several base64 encodings.
		if key, err := wgtypes.ParseKey(a.KubeSpan.PublicKey); err != nil || key == (wgtypes.Key{}) {
			r.refuse(&a, "its public key is not a WireGuard key")
		} else {
			node, _ := cc.node(a.Nodename)
			keys = append(keys, claim{by: &affiliates[i], what: key.String(), confirmed: node.Name != ""})
		}
	}
	keys = r.grant(keys)
	for _, key := range keys {
		prefixes = append(prefixes, r.claimsOf(key.by)...)
	}
	allowed := map[string][]netip.Prefix{}
	for _, won := range r.grant(prefixes) {
		allowed[won.by.NodeID] = append(allowed[won.by.NodeID], won.prefix)
		// Store this grant as contested: an agent that restarts while Kubernetes is down could not
		// refuse the overlapping claim again.
		if slices.ContainsFunc(r.refusedSubnets, won.prefix.Overlaps) && covers(cc.network.PodSubnets, won.prefix) {
			r.contested[won.what] = won.by.NodeID
		}
	}

	for _, key := range keys {
		a := key.by
		slices.SortFunc(allowed[a.NodeID], netipx.ComparePrefix)
		r.peers[key.what] = kubespan.PeerSpecSpec{Address: a.KubeSpan.Address, AllowedIPs: allowed[a.NodeID], Endpoints: r.endpoints(a), Label: label(a)}
	}
	return r.allocation
}

type resolver struct {
	context claimContext
	allocation
	granted map[string]*cluster.AffiliateSpec
	// subnets are the granted claims that lie in the pod network.
	subnets []claim
	// refusedSubnets were refused by claimsOf, before the claims were compared with each other.
	refusedSubnets []netip.Prefix
}

func label(a *cluster.AffiliateSpec) string { return cmp.Or(a.Nodename, a.NodeID) }

func single(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }

func (r *resolver) refuse(a *cluster.AffiliateSpec, format string, args ...any) {
	r.refused[label(a)] = append(r.refused[label(a)], fmt.Sprintf(format, args...))
}

func (r *resolver) reserveOwn() {
	self := &r.context.self
	r.granted[self.KubeSpan.PublicKey] = self
	for _, addr := range append([]netip.Addr{self.KubeSpan.Address}, self.Addresses...) {
		r.granted[single(addr).String()] = self
	}
	node, _ := r.context.node(self.Nodename)
	for _, subnet := range slices.Concat(self.KubeSpan.AdditionalAddresses, node.PodCIDRs) {
		r.subnets = append(r.subnets, claim{by: self, what: subnet.String(), prefix: subnet})
	}
}

// claimsOf returns an affiliate's valid claims to prefixes, and records a refusal for each of the
// others.
func (r *resolver) claimsOf(a *cluster.AffiliateSpec) (claims []claim) {
	add := func(prefix netip.Prefix, confirmed bool) {
		claims = append(claims, claim{by: a, what: prefix.String(), prefix: prefix, confirmed: confirmed})
	}
	network, excluded := r.context.network, a.KubeSpan.ExcludeAdvertisedNetworks
	node, known := r.context.node(a.Nodename)

	if r.context.subnet.Contains(a.KubeSpan.Address) {
		add(single(a.KubeSpan.Address), false)
	} else {
		r.refuse(a, "its mesh address %s is outside %s", a.KubeSpan.Address, r.context.subnet)
	}
	for _, addr := range a.Addresses {
		switch {
		// Talos lists a node's mesh address among its other addresses too.
		case addr == a.KubeSpan.Address || covers(excluded, single(addr)):
		case !addr.IsGlobalUnicast() || r.context.subnet.Contains(addr) || covers(network.PodSubnets, single(addr)) || covers(network.ServiceSubnets, single(addr)):
			r.refuse(a, "%s cannot be a node's address", addr)
		default:
			add(single(addr), slices.Contains(node.Addresses, addr))
		}
	}
	for _, subnet := range a.KubeSpan.AdditionalAddresses {
		for _, part := range subtract(subnet.Masked(), excluded) {
			switch conflict, lost := r.context.conflicts[a.Nodename]; {
			case lost:
				r.refuse(a, "%s", conflict)
			case !covers(network.PodSubnets, part) || known && !covers(node.PodCIDRs, part):
				r.refuse(a, "%s is outside its pod subnets", part)
			default:
				add(part, known)
				continue
			}
			r.refusedSubnets = append(r.refusedSubnets, part)
		}
	}
	return claims
}

func covers(outer []netip.Prefix, inner netip.Prefix) bool {
	return slices.ContainsFunc(outer, func(prefix netip.Prefix) bool { return prefix.Bits() <= inner.Bits() && prefix.Contains(inner.Addr()) })
}

func subtract(prefix netip.Prefix, excluded []netip.Prefix) []netip.Prefix {
	var builder netipx.IPSetBuilder
	builder.AddPrefix(prefix)
	for _, other := range excluded {
		builder.RemovePrefix(other)
	}
	rest, _ := builder.IPSet() // The error only reports invalid prefixes, which are left out.
	return rest.Prefixes()
}

// grant goes through the claims in order of precedence, and returns those that conflict with no
// earlier one.
func (r *resolver) grant(claims []claim) (won []claim) {
	rank := func(c claim) (rank int) {
		if c.confirmed {
			rank += 2
		}
		if r.context.owners[c.what] == c.by.NodeID {
			rank++
		}
		return rank
	}
	slices.SortFunc(claims, func(a, b claim) int {
		return cmp.Or(rank(b)-rank(a), b.prefix.Bits()-a.prefix.Bits(), cmp.Compare(a.by.NodeID, b.by.NodeID), cmp.Compare(a.what, b.what))
	})

	for _, c := range claims {
		taken, current := c.what, r.granted[c.what]
		inPodNetwork := covers(r.context.network.PodSubnets, c.prefix)
		if inPodNetwork {
			if i := slices.IndexFunc(r.subnets, func(other claim) bool { return other.prefix.Overlaps(c.prefix) }); i >= 0 {
				taken, current = r.subnets[i].what, r.subnets[i].by
			}
		}
		switch current {
		case nil:
			r.granted[c.what], r.owners[c.what], won = c.by, c.by.NodeID, append(won, c)
			if inPodNetwork {
				r.subnets = append(r.subnets, c)
			}
		case c.by:
		default:
			r.contested[taken] = current.NodeID
			r.refuse(c.by, "%s belongs to %s", c.what, label(current))
		}
	}
	return won
}

// endpoints returns an affiliate's endpoints, without those that would lead back to this node. One
// with this node's address and another port is kept: a NAT gateway may forward that port to the
// peer.
func (r *resolver) endpoints(a *cluster.AffiliateSpec) []netip.AddrPort {
	return slices.DeleteFunc(slices.Clone(a.KubeSpan.Endpoints), func(endpoint netip.AddrPort) bool {
		addr := endpoint.Addr()
		return !addr.IsGlobalUnicast() || r.context.subnet.Contains(addr) || endpoint.Port() == port && slices.Contains(r.context.self.Addresses, addr)
	})
}
