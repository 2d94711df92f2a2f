package render

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tholepin/thole/internal/config"
)

// Dependency is an address that the node must keep, or keep reaching.
type Dependency struct {
	Address netip.Addr
	// Role describes the address in a message, after "ADDRESS, which is".
	Role string
}

// addressRange is a range that the cluster takes for itself: on a node, traffic
// to it no longer goes where it went before.
type addressRange struct {
	field  string
	subnet netip.Prefix
	use    rangeUse
}

type rangeUse int

const (
	forServices rangeUse = iota
	forPods
	// forVIP is a virtual IP.
	forVIP
)

// specialRanges cannot be routed like other addresses.
var specialRanges = []struct {
	subnet netip.Prefix
	name   string
}{
	{netip.MustParsePrefix("0.0.0.0/8"), "unspecified"}, {netip.MustParsePrefix("::/128"), "unspecified"},
	{netip.MustParsePrefix("127.0.0.0/8"), "loopback"}, {netip.MustParsePrefix("::1/128"), "loopback"},
	{netip.MustParsePrefix("169.254.0.0/16"), "link-local"}, {netip.MustParsePrefix("fe80::/10"), "link-local"},
	{netip.MustParsePrefix("224.0.0.0/4"), "multicast"}, {netip.MustParsePrefix("ff00::/8"), "multicast"},
}

// CheckAddresses refuses a subnet or a virtual IP that covers an address that the node
// depends on: its own, its gateway, its DNS servers, the cluster's endpoint, and the others given.
//
// The current config may be nil. A conflict that it already has is not refused: that config
// is why the host has the virtual IP and some CNIs' addresses, and refusing a subnet that
// cannot change would block every other change.
func CheckAddresses(current *Node, next Node, plan *Plan, others []Dependency, findings *config.Findings) {
	var existing []conflict
	if current != nil {
		existing = current.conflicts(current.ranges(), others)
	}
	reported := map[string]bool{}
	for _, found := range next.conflicts(append(next.ranges(), next.manifestRanges(plan)...), others) {
		if reported[found.field] || slices.ContainsFunc(existing, found.sameAs) {
			continue
		}
		reported[found.field] = true
		if found.use == forVIP {
			findings.Refuse(found.field, "the virtual IP takes %s; choose one that no host has", found.what)
		} else {
			findings.Refuse(found.field, "%s takes %s; choose a range that the node's networks do not use", found.subnet, found.what)
		}
	}
}

type conflict struct {
	addressRange
	taken netip.Prefix
	// what describes the taken addresses.
	what string
}

func (c conflict) sameAs(other conflict) bool {
	return c.subnet == other.subnet && c.use == other.use && c.taken == other.taken
}

func (n Node) conflicts(ranges []addressRange, others []Dependency) []conflict {
	var found []conflict
	for _, claimed := range ranges {
		for _, needed := range n.dependencies(claimed.use, others) {
			if addr := needed.Address.Unmap().WithZone(""); claimed.subnet.Contains(addr) {
				found = append(found, conflict{claimed, singleAddressPrefix(addr), fmt.Sprintf("%s, which is %s", addr, needed.Role)})
			}
		}
		for _, special := range specialRanges {
			if claimed.subnet.Overlaps(special.subnet) {
				found = append(found, conflict{claimed, special.subnet, fmt.Sprintf("%s addresses (%s)", special.name, special.subnet)})
			}
		}
	}
	return found
}

// dependencies returns the addresses that a range of this use must leave alone.
func (n Node) dependencies(use rangeUse, others []Dependency) []Dependency {
	var all []Dependency
	add := func(role string, addrs ...netip.Addr) {
		for _, addr := range addrs {
			all = append(all, Dependency{Address: addr, Role: role})
		}
	}
	add("this node's own address", n.Host.Addresses...)
	if use != forVIP {
		add("a virtual IP of this config", n.VIPs()...)
	}
	if use == forPods && !n.MayRunPodNetwork() {
		// Another CNI may give pods addresses of the host's network, and route none of it away.
		return all
	}
	if endpoint, err := netip.ParseAddr(n.Cluster.Endpoint.Host); err == nil && use != forVIP {
		add("the cluster's endpoint (cluster.controlPlane.endpoint)", endpoint)
	}
	add("the host's gateway", n.Host.Gateways...)
	// A host may be set up to ask the cluster's own DNS Service.
	add("a DNS server of the host", slices.DeleteFunc(slices.Clone(n.Host.Nameservers), func(server netip.Addr) bool {
		return use == forServices && slices.Contains(n.dnsIPs(), server)
	})...)
	return append(all, others...)
}

// ranges returns every range that the config's fields and flags claim.
func (n Node) ranges() []addressRange {
	all := slices.Concat(n.serviceSubnets(), n.podSubnets())
	if n.ControlPlane == nil {
		return all
	}
	all = slices.Concat(all, n.serviceRanges(), n.podRanges())
	for _, vip := range n.ControlPlane.VIPs {
		all = append(all, addressRange{field: vip.Field, subnet: singleAddressPrefix(vip.Address), use: forVIP})
	}
	return all
}

func (n Node) serviceSubnets() []addressRange {
	return listRanges("cluster.network.serviceSubnets", n.Network.ServiceSubnets, forServices)
}

func (n Node) podSubnets() []addressRange {
	return listRanges("cluster.network.podSubnets", n.Network.PodSubnets, forPods)
}

// serviceRanges returns what a control plane's API server gives to Services.
func (n Node) serviceRanges() []addressRange {
	return flagRangesOr(n.serviceSubnets(), "cluster.apiServer.extraArgs", n.ControlPlane.APIServer.ExtraArgs, "service-cluster-ip-range", forServices)
}

// podRanges returns what a control plane's controller manager divides among the Nodes.
func (n Node) podRanges() []addressRange {
	return flagRangesOr(n.podSubnets(), "cluster.controllerManager.extraArgs", n.ControlPlane.ControllerManager.ExtraArgs, "cluster-cidr", forPods)
}

func listRanges(field string, subnets []netip.Prefix, use rangeUse) []addressRange {
	var ranges []addressRange
	for i, subnet := range subnets {
		ranges = append(ranges, addressRange{field: fmt.Sprintf("%s[%d]", field, i), subnet: subnet, use: use})
	}
	return ranges
}

// flagRangesOr returns the ranges of a flag if it has any, and else the usual ones.
func flagRangesOr(usual []addressRange, section string, args config.Args, flag string, use rangeUse) []addressRange {
	if given := parseRanges(section+"."+flag, splitList(lastArg(args, flag)), use); len(given) > 0 {
		return given
	}
	return usual
}

// parseRanges skips malformed subnets, which the program that reads them refuses by itself.
func parseRanges(field string, texts []string, use rangeUse) []addressRange {
	var ranges []addressRange
	for _, text := range texts {
		if subnet, err := netip.ParsePrefix(text); err == nil {
			ranges = append(ranges, addressRange{field: field, subnet: subnet.Masked(), use: use})
		}
	}
	return ranges
}

// manifestRanges returns the ranges that inline ServiceCIDR objects add for Services.
func (n Node) manifestRanges(plan *Plan) []addressRange {
	if n.ControlPlane == nil {
		return nil
	}
	fields := map[string]string{}
	for _, given := range n.ControlPlane.Manifests {
		fields[ExtraManifestID(given.ExtraManifest)] = given.Field
	}
	var ranges []addressRange
	for _, manifest := range plan.Manifests {
		for _, object := range manifest.Objects {
			if kind := (&unstructured.Unstructured{Object: object}).GroupVersionKind(); kind.Group == "networking.k8s.io" && kind.Kind == "ServiceCIDR" {
				cidrs, _, _ := unstructured.NestedStringSlice(object, "spec", "cidrs")
				ranges = append(ranges, parseRanges(fields[manifest.ID], cidrs, forServices)...)
			}
		}
	}
	return ranges
}

func describeRanges(ranges []addressRange) string {
	var subnets []string
	for _, one := range ranges {
		subnets = append(subnets, one.subnet.String())
	}
	return strings.Join(subnets, ",")
}

func singleAddressPrefix(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }
