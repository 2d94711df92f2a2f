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

// world is what the announcements of the affiliates are judged by.
type world struct {
	self    cluster.AffiliateSpec
	subnet  netip.Prefix
	network config.Network
	// node returns what Kubernetes says of a name, and whether it can tell. Of a
	// Node that does not exist it can: that has no address and no subnet.
	node func(name string) (kube.Node, bool)
	// conflicts has, by name, the Nodes that have lost their pod subnets to an older claim.
	conflicts map[string]kube.SubnetConflict
	// holders has the ID that each key and prefix was last given to.
	holders map[string]string
}

// verdict is who gets what.
type verdict struct {
	// peers are named by their keys.
	peers map[string]kubespan.PeerSpecSpec
	// refused says what was not granted, by the label of the affiliate.
	refused map[string][]string
	// contested are those of the holders that another affiliate also claims.
	holders, contested map[string]string
}

// claim is an affiliate's wish for a key or, if it is valid, a prefix.
type claim struct {
	by     *cluster.AffiliateSpec
	what   string
	prefix netip.Prefix
	// vouched is true if the affiliate's Node says the same.
	vouched bool
}

// judge shares out the keys and addresses. Where several affiliates want the same,
// this node comes first, then one whose Node agrees, then the last holder.
func judge(w world, affiliates []cluster.AffiliateSpec) verdict {
	j := &judgement{world: w, granted: map[string]*cluster.AffiliateSpec{}, verdict: verdict{
		peers: map[string]kubespan.PeerSpecSpec{}, refused: map[string][]string{}, holders: map[string]string{}, contested: map[string]string{},
	}}
	j.reserveOwn()

	var keys, prefixes []claim
	for i, a := range affiliates {
		if a.NodeID == w.self.NodeID || a.KubeSpan.PublicKey == "" {
			continue
		}
		// Keys are compared once decoded, since base64 has several spellings of one.
		if key, err := wgtypes.ParseKey(a.KubeSpan.PublicKey); err != nil || key == (wgtypes.Key{}) {
			j.refuse(&a, "its public key is not a WireGuard key")
		} else {
			node, _ := w.node(a.Nodename)
			keys = append(keys, claim{by: &affiliates[i], what: key.String(), vouched: node.Name != ""})
		}
	}
	keys = j.settle(keys)
	for _, key := range keys {
		prefixes = append(prefixes, j.claimsOf(key.by)...)
	}
	allowed := map[string][]netip.Prefix{}
	for _, won := range j.settle(prefixes) {
		allowed[won.by.NodeID] = append(allowed[won.by.NodeID], won.prefix)
		// An agent that restarts while Kubernetes is down cannot refuse those subnets again.
		if slices.ContainsFunc(j.refusedSubnets, won.prefix.Overlaps) && covers(w.network.PodSubnets, won.prefix) {
			j.contested[won.what] = won.by.NodeID
		}
	}

	for _, key := range keys {
		a := key.by
		slices.SortFunc(allowed[a.NodeID], netipx.ComparePrefix)
		j.peers[key.what] = kubespan.PeerSpecSpec{Address: a.KubeSpan.Address, AllowedIPs: allowed[a.NodeID], Endpoints: j.endpoints(a), Label: label(a)}
	}
	return j.verdict
}

type judgement struct {
	world world
	verdict
	granted map[string]*cluster.AffiliateSpec
	// subnets are the granted claims that lie in the pod network.
	subnets []claim
	// refusedSubnets were announced, and refused before any claims were compared.
	refusedSubnets []netip.Prefix
}

func label(a *cluster.AffiliateSpec) string { return cmp.Or(a.Nodename, a.NodeID) }

func single(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }

func (j *judgement) refuse(a *cluster.AffiliateSpec, format string, args ...any) {
	j.refused[label(a)] = append(j.refused[label(a)], fmt.Sprintf(format, args...))
}

func (j *judgement) reserveOwn() {
	self := &j.world.self
	j.granted[self.KubeSpan.PublicKey] = self
	for _, addr := range append([]netip.Addr{self.KubeSpan.Address}, self.Addresses...) {
		j.granted[single(addr).String()] = self
	}
	node, _ := j.world.node(self.Nodename)
	for _, subnet := range slices.Concat(self.KubeSpan.AdditionalAddresses, node.PodCIDRs) {
		j.subnets = append(j.subnets, claim{by: self, what: subnet.String(), prefix: subnet})
	}
}

// claimsOf returns what an affiliate may ask for, and refuses the rest.
func (j *judgement) claimsOf(a *cluster.AffiliateSpec) (claims []claim) {
	add := func(prefix netip.Prefix, vouched bool) {
		claims = append(claims, claim{by: a, what: prefix.String(), prefix: prefix, vouched: vouched})
	}
	network, excluded := j.world.network, a.KubeSpan.ExcludeAdvertisedNetworks
	node, known := j.world.node(a.Nodename)

	if j.world.subnet.Contains(a.KubeSpan.Address) {
		add(single(a.KubeSpan.Address), false)
	} else {
		j.refuse(a, "its mesh address %s is outside %s", a.KubeSpan.Address, j.world.subnet)
	}
	for _, addr := range a.Addresses {
		switch {
		// Talos lists the mesh address here too.
		case addr == a.KubeSpan.Address || covers(excluded, single(addr)):
		case !addr.IsGlobalUnicast() || j.world.subnet.Contains(addr) || covers(network.PodSubnets, single(addr)) || covers(network.ServiceSubnets, single(addr)):
			j.refuse(a, "%s cannot be a node's address", addr)
		default:
			add(single(addr), slices.Contains(node.Addresses, addr))
		}
	}
	for _, subnet := range a.KubeSpan.AdditionalAddresses {
		for _, part := range subtract(subnet.Masked(), excluded) {
			switch conflict, lost := j.world.conflicts[a.Nodename]; {
			case lost:
				j.refuse(a, "%s", conflict)
			case !covers(network.PodSubnets, part) || known && !covers(node.PodCIDRs, part):
				j.refuse(a, "%s is outside its pod subnets", part)
			default:
				add(part, known)
				continue
			}
			j.refusedSubnets = append(j.refusedSubnets, part)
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
	rest, _ := builder.IPSet() // An invalid prefix is left out, which is right.
	return rest.Prefixes()
}

// settle returns the claims that are granted.
func (j *judgement) settle(claims []claim) (won []claim) {
	rank := func(c claim) (rank int) {
		if c.vouched {
			rank += 2
		}
		if j.world.holders[c.what] == c.by.NodeID {
			rank++
		}
		return rank
	}
	slices.SortFunc(claims, func(a, b claim) int {
		return cmp.Or(rank(b)-rank(a), b.prefix.Bits()-a.prefix.Bits(), cmp.Compare(a.by.NodeID, b.by.NodeID), cmp.Compare(a.what, b.what))
	})

	for _, c := range claims {
		held, holder := c.what, j.granted[c.what]
		inPodNetwork := covers(j.world.network.PodSubnets, c.prefix)
		if inPodNetwork {
			if i := slices.IndexFunc(j.subnets, func(other claim) bool { return other.prefix.Overlaps(c.prefix) }); i >= 0 {
				held, holder = j.subnets[i].what, j.subnets[i].by
			}
		}
		switch holder {
		case nil:
			j.granted[c.what], j.holders[c.what], won = c.by, c.by.NodeID, append(won, c)
			if inPodNetwork {
				j.subnets = append(j.subnets, c)
			}
		case c.by:
		default:
			j.contested[held] = holder.NodeID
			j.refuse(c.by, "%s belongs to %s", c.what, label(holder))
		}
	}
	return won
}

// endpoints leaves out those that would lead back to this node. The address may
// be shared where the port is not: a NAT gateway can forward one to a peer.
func (j *judgement) endpoints(a *cluster.AffiliateSpec) []netip.AddrPort {
	return slices.DeleteFunc(slices.Clone(a.KubeSpan.Endpoints), func(endpoint netip.AddrPort) bool {
		addr := endpoint.Addr()
		return !addr.IsGlobalUnicast() || j.world.subnet.Contains(addr) || endpoint.Port() == port && slices.Contains(j.world.self.Addresses, addr)
	})
}
