package hostspec

import (
	"fmt"
	"net/netip"
)

// Opening is traffic that must pass. Fields that are zero match everything.
type Opening struct {
	// Forward is for packets that cross the host, and not those addressed to it.
	Forward bool `json:"forward,omitempty"`
	// Protocol is "tcp" or "udp", and comes with a Port.
	Protocol string       `json:"protocol,omitempty"`
	Port     uint16       `json:"port,omitempty"`
	From     netip.Prefix `json:"from,omitzero"`
	To       netip.Prefix `json:"to,omitzero"`
	// Link is where the packets arrive.
	Link string `json:"link,omitempty"`
}

// TCP opens a port to everyone.
func TCP(port uint16) Opening { return Opening{Protocol: "tcp", Port: port} }

// UDP opens a port to everyone.
func UDP(port uint16) Opening { return Opening{Protocol: "udp", Port: port} }

// String names the traffic, as in "50000/tcp" or "forwarding from 10.244.0.0/16".
func (o Opening) String() string {
	text := "traffic"
	switch {
	case o.Port != 0:
		text = o.PortAndProtocol()
	case o.Forward:
		text = "forwarding"
	}
	if o.Link != "" {
		text += " on " + o.Link
	}
	if o.From.IsValid() {
		text += " from " + o.From.String()
	}
	if o.To.IsValid() {
		text += " to " + o.To.String()
	}
	return text
}

// PortAndProtocol returns a text such as "50000/tcp".
func (o Opening) PortAndProtocol() string { return fmt.Sprintf("%d/%s", o.Port, o.Protocol) }

// InFamily reports whether the opening concerns IPv4, or IPv6.
func (o Opening) InFamily(is4 bool) bool {
	return (!o.From.IsValid() || o.From.Addr().Is4() == is4) && (!o.To.IsValid() || o.To.Addr().Is4() == is4)
}

// Covers reports whether a firewall that accepts o needs no rule for wanted.
func (o Opening) Covers(wanted Opening) bool {
	switch {
	case o.Forward != wanted.Forward:
		return false
	case o.Port != 0:
		sources := !o.From.IsValid() || !wanted.From.IsValid() || o.From.Overlaps(wanted.From)
		return o.Port == wanted.Port && (o.Protocol == "" || o.Protocol == wanted.Protocol) && sources
	default:
		return o.Protocol == "" && (o.Link == "" || o.Link == wanted.Link) && containsSubnet(o.From, wanted.From) && containsSubnet(o.To, wanted.To)
	}
}

func containsSubnet(outer, inner netip.Prefix) bool {
	return !outer.IsValid() || inner.IsValid() && outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}
