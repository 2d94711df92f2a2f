package floating

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

const ethernetAddressLength = 6

// Announce tells the link's neighbours that the address is now on this host, so that
// they update their caches.
func (a Address) Announce() error {
	link, err := net.InterfaceByName(a.Link)
	switch {
	case err != nil:
	case len(link.HardwareAddr) != ethernetAddressLength:
		// A link that is not Ethernet has no neighbour caches to update.
	case a.Addr.Is4():
		err = sendARP(link, a.Addr)
	default:
		err = sendAdvertisement(link, a.Addr)
	}
	if err != nil {
		return fmt.Errorf("announce %s on %s: %w", a.Addr, a.Link, err)
	}
	return nil
}

// sendARP sends RFC 5227's announcement: a request for the sender's own address.
func sendARP(link *net.Interface, addr netip.Addr) error {
	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)

	// The ARP header: Ethernet, IPv4, the lengths of their addresses, and the opcode for a
	// request.
	header := []byte{0, 1, 8, 0, ethernetAddressLength, net.IPv4len, 0, 1}
	packet := slices.Concat(header, link.HardwareAddr, addr.AsSlice(), make([]byte, ethernetAddressLength), addr.AsSlice())
	return unix.Sendto(socket, packet, 0, &unix.SockaddrLinklayer{
		Protocol: binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ARP)),
		Ifindex:  link.Index, Halen: ethernetAddressLength, Addr: [8]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff},
	})
}

// sendAdvertisement sends RFC 4861's unsolicited neighbour advertisement.
func sendAdvertisement(link *net.Interface, addr netip.Addr) error {
	socket, err := unix.Socket(unix.AF_INET6, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_ICMPV6)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	// Receivers ignore an advertisement whose hop limit is not 255.
	if err := unix.SetsockoptInt(socket, unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_HOPS, 255); err != nil {
		return err
	}

	// The kernel fills in the checksum.
	const advertisement, override, targetHardwareAddress = 136, 0x20, 2
	packet := slices.Concat([]byte{advertisement, 0, 0, 0, override, 0, 0, 0}, addr.AsSlice(), []byte{targetHardwareAddress, 1}, link.HardwareAddr)
	return unix.Sendto(socket, packet, 0, &unix.SockaddrInet6{Addr: netip.IPv6LinkLocalAllNodes().As16(), ZoneId: uint32(link.Index)})
}
