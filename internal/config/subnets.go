package config

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// SubnetFilter picks addresses. Its rules apply in order, and an empty filter
// passes every address.
type SubnetFilter []SubnetRule

// SubnetRule adds the addresses of a subnet, or takes them away again.
type SubnetRule struct {
	Subnet  netip.Prefix
	Exclude bool
}

// Pick returns the candidates that pass, in the order of the rules that match
// them. A filter that only excludes starts from all of them.
func (f SubnetFilter) Pick(candidates []netip.Addr) []netip.Addr {
	var picked []netip.Addr
	if !slices.ContainsFunc(f, func(rule SubnetRule) bool { return !rule.Exclude }) {
		picked = slices.Clone(candidates)
	}
	for _, rule := range f {
		if rule.Exclude {
			picked = slices.DeleteFunc(picked, rule.Subnet.Contains)
			continue
		}
		for _, addr := range candidates {
			if rule.Subnet.Contains(addr) && !slices.Contains(picked, addr) {
				picked = append(picked, addr)
			}
		}
	}
	return picked
}

// String returns the rule as a config spells it.
func (r SubnetRule) String() string {
	if r.Exclude {
		return "!" + r.Subnet.String()
	}
	return r.Subnet.String()
}

// ParseSubnetRule reads a subnet or an address, with "!" before it to exclude.
func ParseSubnetRule(text string) (SubnetRule, error) {
	bare, exclude := strings.CutPrefix(text, "!")
	if addr, err := netip.ParseAddr(bare); err == nil {
		return SubnetRule{Subnet: netip.PrefixFrom(addr, addr.BitLen()), Exclude: exclude}, nil
	}
	subnet, err := netip.ParsePrefix(bare)
	if err != nil {
		return SubnetRule{}, fmt.Errorf("%q is not a subnet such as 192.168.1.0/24", text)
	}
	return SubnetRule{Subnet: subnet.Masked(), Exclude: exclude}, nil
}
