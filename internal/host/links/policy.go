//go:build linux

package links

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Policy sends the packets that carry a firewall mark to a routing table.
type Policy struct {
	Mark, Mask uint32
	// Table is below 256, because Watch reads it from a one-byte field of netlink's header.
	Table uint8
	// TCPOfAnySize limits the policy to TCP packets, and lets those exceed the link's MTU.
	// Removing the policy does not depend on it, so String leaves it out.
	TCPOfAnySize bool
}

// largestMTU is the most that the kernel accepts for a route.
const largestMTU = 65520

const policyFormat = "fwmark %v/%v lookup %v"

// String names the policy for ParsePolicy.
func (p Policy) String() string { return fmt.Sprintf(policyFormat, p.Mark, p.Mask, p.Table) }

// ParsePolicy is the reverse of String.
func ParsePolicy(text string) (p Policy, err error) {
	_, err = fmt.Sscanf(text, policyFormat, &p.Mark, &p.Mask, &p.Table)
	return p, err
}

var defaultPrefixes = map[int]netip.Prefix{
	netlink.FAMILY_V4: netip.PrefixFrom(netip.IPv4Unspecified(), 0),
	netlink.FAMILY_V6: netip.PrefixFrom(netip.IPv6Unspecified(), 0),
}

// Converge gives the table a default route through a link, and adds a rule for each
// address family, at the first free priority from the given one down. The kernel
// removes the routes with the link.
func (p Policy) Converge(linkName string, priority int) error {
	link, err := netlink.LinkByName(linkName)
	if err != nil {
		return fmt.Errorf("route through %s: %w", linkName, err)
	}
	var errs []error
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		route := &netlink.Route{LinkIndex: link.Attrs().Index, Dst: toIPNet(defaultPrefixes[family]), Table: int(p.Table)}
		if p.TCPOfAnySize {
			route.MTU, route.MTULock = largestMTU, true
		}
		if err := p.addRoute(family, route); err != nil {
			errs = append(errs, fmt.Errorf("route %s through %s in table %d: %w", defaultPrefixes[family], linkName, p.Table, err))
		} else if err := p.addRule(family, priority); err != nil {
			errs = append(errs, fmt.Errorf("add rule %q: %w", p, err))
		}
	}
	return errors.Join(errs...)
}

func (p Policy) addRoute(family int, route *netlink.Route) error {
	err := netlink.RouteAdd(route)
	if !errors.Is(err, unix.EEXIST) {
		return err
	}
	own, err := netlink.RouteListFiltered(family, route, netlink.RT_FILTER_TABLE|netlink.RT_FILTER_OIF)
	if err == nil && len(own) == 0 {
		return errors.New("something else uses that table")
	}
	return err
}

func (p Policy) is(rule netlink.Rule) bool {
	return rule.Table == int(p.Table) && rule.Mark == p.Mark && rule.Mask != nil && *rule.Mask == p.Mask
}

func (p Policy) rule(family, priority int) *netlink.Rule {
	rule := netlink.NewRule()
	rule.Family, rule.Priority, rule.Table, rule.Mark, rule.Mask = family, priority, int(p.Table), p.Mark, &p.Mask
	if p.TCPOfAnySize {
		rule.IPProto = unix.IPPROTO_TCP
	}
	return rule
}

func (p Policy) addRule(family, priority int) error {
	rules, err := netlink.RuleList(family)
	if err != nil || slices.ContainsFunc(rules, p.is) {
		return err
	}
	for slices.ContainsFunc(rules, func(rule netlink.Rule) bool { return rule.Priority == priority }) {
		priority--
	}
	return netlink.RuleAdd(p.rule(family, priority))
}

// Remove deletes the rules, if they exist.
func (p Policy) Remove() error {
	var errs []error
	for family := range defaultPrefixes {
		rules, err := netlink.RuleList(family)
		if !errors.Is(err, unix.EAFNOSUPPORT) {
			errs = append(errs, err)
		}
		for _, rule := range rules {
			if p.is(rule) {
				errs = append(errs, netlink.RuleDel(p.rule(family, rule.Priority)))
			}
		}
	}
	return errors.Join(errs...)
}

// Watch calls changed once it is listening, and whenever a rule or a route of the
// table is deleted. systemd-networkd deletes rules and routes that it did not make.
func (p Policy) Watch(ctx context.Context, changed func()) error {
	// Route and rule messages both have the table at this offset.
	const tableOffset = 4
	deletion := func(message syscall.NetlinkMessage) bool {
		typ := message.Header.Type
		return (typ == unix.RTM_DELROUTE || typ == unix.RTM_DELRULE) && len(message.Data) > tableOffset && message.Data[tableOffset] == p.Table
	}
	err := Watch(ctx, unix.NETLINK_ROUTE, []uint{unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV6_ROUTE, unix.RTNLGRP_IPV4_RULE, unix.RTNLGRP_IPV6_RULE}, deletion, changed)
	return fmt.Errorf("watch routes: %w", err)
}

// Watch subscribes to netlink groups. It calls changed once it is listening, and after
// each message for which matters is true. It returns only with an error.
func Watch(ctx context.Context, protocol int, groups []uint, matters func(syscall.NetlinkMessage) bool, changed func()) error {
	socket, err := nl.Subscribe(protocol, groups...)
	if err != nil {
		return err
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, socket.Close)()
	changed()
	for {
		switch messages, _, err := socket.Receive(); {
		// An overrun loses messages, any of which may have mattered.
		case errors.Is(err, unix.ENOBUFS), slices.ContainsFunc(messages, matters):
			changed()
		case err != nil:
			return err
		}
	}
}

// SetUp gives a link an MTU and exactly the given addresses, and sets it up.
func SetUp(name string, mtu int, addresses ...netip.Prefix) error {
	link, err := netlink.LinkByName(name)
	if err == nil {
		err = setUp(link, mtu)
	}
	if err == nil {
		err = setAddresses(link, addresses)
	}
	if err != nil {
		return fmt.Errorf("set up link %s: %w", name, err)
	}
	return nil
}

func setUp(link netlink.Link, mtu int) error {
	if link.Attrs().MTU != mtu {
		if err := netlink.LinkSetMTU(link, mtu); err != nil {
			return err
		}
	}
	return netlink.LinkSetUp(link)
}
