// Package floating puts a virtual IP address on a link for a few seconds at a time,
// and announces it to the neighbours.
//
// The kernel removes the address when its lifetime ends, even if the agent has died.
// So it needs no record in the ledger of changes to undo.
package floating

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// ExpiryLag is how long the kernel may keep an address beyond its lifetime.
const ExpiryLag = 1250 * time.Millisecond

// Address is an address and the link that it is for.
type Address struct {
	Link string
	Addr netip.Addr
}

// Assign adds or renews the address. The lifetime is in whole seconds, and at least one.
func (a Address) Assign(lifetime time.Duration) error {
	link, err := netlink.LinkByName(a.Link)
	if err == nil {
		// The address has no subnet and a preferred lifetime of zero, so the kernel never
		// picks it as the source of a connection.
		address := a.netlink()
		address.ValidLft = max(int(lifetime/time.Second), 1)
		err = netlink.AddrReplace(link, address)
	}
	if err != nil {
		return fmt.Errorf("put %s on %s: %w", a.Addr, a.Link, err)
	}
	return nil
}

// Release removes the address, if it is there.
func (a Address) Release() error {
	link, err := netlink.LinkByName(a.Link)
	if err == nil {
		err = netlink.AddrDel(link, a.netlink())
	}
	if err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) {
		return fmt.Errorf("take %s off %s: %w", a.Addr, a.Link, err)
	}
	return nil
}

func (a Address) netlink() *netlink.Addr {
	bits := a.Addr.BitLen()
	return &netlink.Addr{IPNet: &net.IPNet{IP: a.Addr.AsSlice(), Mask: net.CIDRMask(bits, bits)}, Flags: unix.IFA_F_NODAD | unix.IFA_F_NOPREFIXROUTE}
}
