//go:build linux

package nft

import (
	"context"
	"errors"
	"math"
	"net"
	"net/netip"
	"syscall"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
)

// reservedMark is the packet mark of a listener from ListenReserved. Only a process
// with network privileges can set a mark. Matching on the socket's user would not
// work, as a reply with a SYN cookie has no socket. The value avoids the bits used by
// KubeSpan (the WireGuard mesh between nodes), kube-proxy, Cilium and Calico.
const reservedMark = 0x1c

// ReservePort replaces a table with one that lets a TCP address of this host answer
// only through a listener from ListenReserved. Another program can still bind the
// address, but no client can connect to it.
func ReservePort(name string, address netip.AddrPort) error {
	return replace(name, func(t table) error {
		// The chain comes before those in which other programs change marks.
		output := t.chain("output", nftables.ChainTypeFilter, nftables.ChainHookOutput, rawPriority-10)
		fromAddress := append(matchSource(address.Addr()), matchTCPPort(source, address.Port())...)
		t.rule(output, fromAddress, matchMark(reservedMark, math.MaxUint32), accept)
		// Resets pass, so that a client learns at once that nothing listens.
		t.rule(output, fromAddress, matchTCPFlags(rst, 0), drop)
		return nil
	})
}

// ListenReserved opens a listener that can answer at an address given to ReservePort.
// A process without network privileges, which can reserve no port, gets an ordinary one.
func ListenReserved(ctx context.Context, address netip.AddrPort) (net.Listener, error) {
	config := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) error {
		var err error
		controlErr := socket.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MARK, reservedMark) })
		if errors.Is(err, unix.EPERM) {
			return nil
		}
		return errors.Join(controlErr, err)
	}}
	// Multipath TCP is off because older kernels do not pass such a socket's mark on to
	// its connections.
	config.SetMultipathTCP(false)
	return config.Listen(ctx, "tcp", address.String())
}
