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
	// doubtAfter is time enough for the kernel to have sent a lost packet again.
	doubtAfter = 400 * time.Millisecond
	// proofLimit is how long an upstream in doubt has to accept a connection.
	proofLimit = time.Second
	// failedChecks in a row end an upstream's connections. One that is shutting
	// down has finished its requests by then.
	failedChecks = 3
)

// link is a connection to an upstream.
type link struct {
	net.Conn
	address     string
	http2       atomic.Bool
	pausedUntil atomic.Pointer[time.Time]
}

// track lists a connection for evict, until the returned function is called.
func (p *pool) track(conn *link) (forget func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.links == nil {
		p.links = map[*link]bool{}
	}
	p.links[conn] = true
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.links, conn)
	}
}

// evict ends the connections to an upstream, so that their clients connect again.
// While no other is ready they have nowhere better to go, and stay.
func (p *pool) evict(address string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !slices.ContainsFunc(p.upstreams, func(other upstream) bool { return other.ready && other.Address != address }) {
		return
	}
	for conn := range p.links {
		if conn.address == address {
			_ = conn.Close()
		}
	}
}

// doubt evicts an upstream whose host is gone. A busy server is not mistaken for
// one, because it is its kernel that accepts.
func (p *pool) doubt(ctx context.Context, address string) {
	if _, already := p.doubted.LoadOrStore(address, true); already {
		return
	}
	defer p.doubted.Delete(address)
	conn, err := (&net.Dialer{Timeout: proofLimit}).DialContext(ctx, "tcp", address)
	if err == nil {
		_ = conn.Close()
	} else if ctx.Err() == nil {
		p.mark(address, false)
		p.evict(address)
	}
}

// stallWatch writes to a connection, and calls stalled if what it wrote is not
// acknowledged. A connection that carries nothing costs nothing.
type stallWatch struct {
	conn    net.Conn
	stalled func()
	armed   atomic.Bool
}

func (w *stallWatch) Write(data []byte) (int, error) {
	if w.armed.CompareAndSwap(false, true) {
		time.AfterFunc(doubtAfter, w.look)
	}
	return w.conn.Write(data)
}

func (w *stallWatch) look() {
	w.armed.Store(false)
	info, err := tcpInfo(w.conn)
	if err != nil || info.Unacked == 0 {
		return
	}
	if w.armed.CompareAndSwap(false, true) {
		time.AfterFunc(doubtAfter/4, w.look)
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
