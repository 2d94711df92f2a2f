//go:build linux

package nft

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"syscall"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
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
	const flagsOffset, rst = 13, 0x04
	conn, table := begin(name)
	conn.AddTable(table)
	// The chain comes before those in which other programs change marks.
	output := conn.AddChain(&nftables.Chain{
		Table: table, Name: "output", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookOutput, Priority: nftables.ChainPriorityRef(*nftables.ChainPriorityRaw - 10),
	})
	add, fromAddress := ruleAdder(conn), append(matchSource(address.Addr()), matchPort(source, address.Port())...)
	add(output, fromAddress, matchMark(reservedMark, math.MaxUint32), accept)
	// Resets pass, so that a client learns at once that nothing listens.
	add(output, fromAddress, loadTCP(flagsOffset, 1),
		[]expr.Any{&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 1, Mask: []byte{rst}, Xor: []byte{0}}, equals([]byte{0})}, drop)
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("write nftables table %s: %w", name, err)
	}
	return nil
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
