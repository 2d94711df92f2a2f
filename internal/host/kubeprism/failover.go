//go:build linux

package kubeprism

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// stallDelay is the time from a write to the check for its acknowledgement. It is long
	// enough for the kernel to have retransmitted a lost packet.
	stallDelay = 400 * time.Millisecond
	// probeTimeout is how long an upstream with a stalled connection has to accept a new one.
	probeTimeout = time.Second
	// failedChecks is how many failed checks in a row close an upstream's connections. A
	// server that is shutting down has finished its requests by then.
	failedChecks = 3
)

// upstreamConn is a connection to an upstream.
type upstreamConn struct {
	net.Conn
	address     string
	http2       atomic.Bool
	pausedUntil atomic.Pointer[time.Time]
}

// track registers a connection for evict and pause, until the returned function is called.
func (p *pool) track(conn *upstreamConn) (forget func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conns == nil {
		p.conns = map[*upstreamConn]bool{}
	}
	p.conns[conn] = true
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.conns, conn)
	}
}

// evict closes the connections to an upstream, so that their clients reconnect to
// another. It does nothing while no other upstream is ready.
func (p *pool) evict(address string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !slices.ContainsFunc(p.upstreams, func(other upstream) bool { return other.ready && other.Address != address }) {
		return
	}
	for conn := range p.conns {
		if conn.address == address {
			_ = conn.Close()
		}
	}
}

// evictIfUnreachable dials an upstream, and evicts it if that fails. A server that is
// merely busy passes, because its kernel accepts the connection.
func (p *pool) evictIfUnreachable(ctx context.Context, address string) {
	if _, already := p.probing.LoadOrStore(address, true); already {
		return
	}
	defer p.probing.Delete(address)
	conn, err := (&net.Dialer{Timeout: probeTimeout}).DialContext(ctx, "tcp", address)
	if err == nil {
		_ = conn.Close()
	} else if ctx.Err() == nil {
		p.mark(address, false)
		p.evict(address)
	}
}

// stallWatch writes to a connection, and calls stalled if the kernel has to
// retransmit. An idle connection has no timer.
type stallWatch struct {
	conn    net.Conn
	stalled func()
	armed   atomic.Bool
}

func (w *stallWatch) Write(data []byte) (int, error) {
	if w.armed.CompareAndSwap(false, true) {
		time.AfterFunc(stallDelay, w.checkAcks)
	}
	return w.conn.Write(data)
}

func (w *stallWatch) checkAcks() {
	w.armed.Store(false)
	info, err := tcpInfo(w.conn)
	if err != nil || info.Unacked == 0 {
		return
	}
	if w.armed.CompareAndSwap(false, true) {
		time.AfterFunc(stallDelay/4, w.checkAcks)
	}
	if info.Retransmits > 0 {
		w.stalled()
	}
}

func tcpInfo(conn net.Conn) (info *unix.TCPInfo, err error) {
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return nil, err
	}
	closed := raw.Control(func(fd uintptr) { info, err = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO) })
	return info, errors.Join(closed, err)
}
