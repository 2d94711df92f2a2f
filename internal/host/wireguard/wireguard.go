//go:build linux

// Package wireguard manages a WireGuard link: a kernel link or, if the kernel has no
// WireGuard, a TUN link that this process serves.
//
// Both are read and configured by the same code, the second through the socket that
// the wg tool also uses. The TUN link outlives the process, so that while the agent is
// down packets for the tunnel are dropped, and not sent unencrypted by another route.
package wireguard

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
	"golang.zx2c4.com/wireguard/wgctrl"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"
)

// Key is a private, public or preshared key.
type Key = wgtypes.Key

// Link is a link that exists.
type Link struct {
	Index int
	// Userspace is true for a TUN link, which carries nothing unless Serve runs.
	Userspace bool
}

// EnsureLink makes the link, unless it is there.
func EnsureLink(name string) (Link, error) {
	link, err := netlink.LinkByName(name)
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing {
		attrs := netlink.NewLinkAttrs()
		attrs.Name = name
		if err = netlink.LinkAdd(&netlink.Wireguard{LinkAttrs: attrs}); errors.Is(err, unix.EOPNOTSUPP) {
			err = netlink.LinkAdd(&netlink.Tuntap{LinkAttrs: attrs, Mode: netlink.TUNTAP_MODE_TUN, Flags: netlink.TUNTAP_NO_PI | netlink.TUNTAP_VNET_HDR})
		}
		if err == nil {
			link, err = netlink.LinkByName(name)
		}
	}
	if err != nil {
		return Link{}, fmt.Errorf("make link %s: %w", name, err)
	}
	if link.Type() != "wireguard" && link.Type() != "tuntap" {
		return Link{}, fmt.Errorf("make link %s: a %s link has that name", name, link.Type())
	}
	return Link{Index: link.Attrs().Index, Userspace: link.Type() == "tuntap"}, nil
}

// Device is what a link should be set to.
type Device struct {
	PrivateKey, PresharedKey Key
	Port, Mark               int
	Keepalive                time.Duration
	Peers                    map[Key]Peer
}

// Peer is the other end of a tunnel.
type Peer struct {
	AllowedIPs []netip.Prefix
	// Endpoint, if it is zero, stays as it was set or learned.
	Endpoint netip.AddrPort
}

// PeerStatus is a peer's status as the link reports it.
type PeerStatus struct {
	Endpoint       netip.AddrPort
	Handshake      time.Time
	Received, Sent int64
}

// Converge reads a link's peers, calls plan for the wanted settings, and changes only
// what differs, so that the sessions of unchanged peers continue.
func Converge(name string, plan func(map[Key]PeerStatus) Device) error {
	client, err := wgctrl.New()
	if err != nil {
		return fmt.Errorf("open WireGuard: %w", err)
	}
	defer client.Close()
	return converge(client, name, plan)
}

// controlClient is the part of wgctrl's client that converge uses.
type controlClient interface {
	Device(name string) (*wgtypes.Device, error)
	ConfigureDevice(name string, change wgtypes.Config) error
}

func converge(client controlClient, name string, plan func(map[Key]PeerStatus) Device) error {
	current, err := client.Device(name)
	if err != nil {
		return fmt.Errorf("read link %s: %w", name, err)
	}

	seen := make(map[Key]PeerStatus, len(current.Peers))
	for _, peer := range current.Peers {
		endpoint := peer.Endpoint.AddrPort()
		seen[peer.PublicKey] = PeerStatus{
			Endpoint: netip.AddrPortFrom(endpoint.Addr().Unmap(), endpoint.Port()), Handshake: peer.LastHandshakeTime, Received: peer.ReceiveBytes, Sent: peer.TransmitBytes,
		}
	}
	if change, needed := difference(current, plan(seen)); needed {
		if err := client.ConfigureDevice(name, change); err != nil {
			return fmt.Errorf("configure link %s: %w", name, err)
		}
	}
	return nil
}

func difference(current *wgtypes.Device, want Device) (change wgtypes.Config, needed bool) {
	if current.PrivateKey != want.PrivateKey || current.ListenPort != want.Port || current.FirewallMark != want.Mark {
		change.PrivateKey, change.ListenPort, change.FirewallMark = &want.PrivateKey, &want.Port, &want.Mark
	}
	right := map[Key]bool{}
	for _, have := range current.Peers {
		peer, wanted := want.Peers[have.PublicKey]
		if !wanted {
			change.Peers = append(change.Peers, wgtypes.PeerConfig{PublicKey: have.PublicKey, Remove: true})
		}
		right[have.PublicKey] = have.PresharedKey == want.PresharedKey && have.PersistentKeepaliveInterval == want.Keepalive && samePrefixes(have.AllowedIPs, peer.AllowedIPs)
	}
	for key, peer := range want.Peers {
		if right[key] && !peer.Endpoint.IsValid() {
			continue
		}
		config := wgtypes.PeerConfig{PublicKey: key, PresharedKey: &want.PresharedKey, PersistentKeepaliveInterval: &want.Keepalive, ReplaceAllowedIPs: true}
		for _, prefix := range peer.AllowedIPs {
			config.AllowedIPs = append(config.AllowedIPs, *netipx.PrefixIPNet(prefix))
		}
		if peer.Endpoint.IsValid() {
			config.Endpoint = net.UDPAddrFromAddrPort(peer.Endpoint)
		}
		change.Peers = append(change.Peers, config)
	}
	return change, change.PrivateKey != nil || len(change.Peers) > 0
}

func samePrefixes(have []net.IPNet, want []netip.Prefix) bool {
	return len(have) == len(want) && !slices.ContainsFunc(have, func(network net.IPNet) bool {
		prefix, _ := netipx.FromStdIPNet(&network)
		return !slices.Contains(want, prefix)
	})
}
