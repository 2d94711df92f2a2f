//go:build linux

package kubeprism

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// fallbackDelay is how long one upstream is dialled alone before the next is dialled
	// in parallel.
	fallbackDelay  = 250 * time.Millisecond
	connectTimeout = 30 * time.Second
	redialInterval = 50 * time.Millisecond
	// deadAfter is the TCP user timeout, after which the kernel closes a connection whose
	// upstream has stopped acknowledging.
	deadAfter = 10 * time.Second
)

// upstream is an API server and the result of its last check.
type upstream struct {
	Upstream
	ready bool
}

// pool is the upstreams and their health. It is safe for concurrent use.
type pool struct {
	mu        sync.Mutex
	upstreams []upstream
	conns     map[*upstreamConn]bool
	// probing has the addresses that evictIfUnreachable is dialling.
	probing sync.Map
	// refuse is [Settings.Refuse].
	refuse atomic.Bool
}

// set replaces the upstreams. Those that stay keep their readiness.
func (p *pool) set(wanted []Upstream) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var next []upstream
	for _, one := range wanted {
		ready := slices.ContainsFunc(p.upstreams, func(known upstream) bool { return known.Address == one.Address && known.ready })
		next = append(next, upstream{Upstream: one, ready: ready})
	}
	p.upstreams = next
}

// mark records whether an upstream is ready, and reports whether that has changed.
func (p *pool) mark(address string, ready bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.upstreams, func(known upstream) bool { return known.Address == address })
	if i < 0 || p.upstreams[i].ready == ready {
		return false
	}
	p.upstreams[i].ready = ready
	return true
}

// ranked returns the upstreams in order of preference: ready ones first, then by
// Route. Ties are in random order, to spread the nodes over the servers.
func (p *pool) ranked() []upstream {
	p.mu.Lock()
	ranked := slices.Clone(p.upstreams)
	p.mu.Unlock()

	rand.Shuffle(len(ranked), func(i, j int) { ranked[i], ranked[j] = ranked[j], ranked[i] })
	slices.SortStableFunc(ranked, func(a, b upstream) int {
		switch {
		case a.ready == b.ready:
			return cmp.Compare(a.Route, b.Route)
		case a.ready:
			return -1
		default:
			return 1
		}
	})
	return ranked
}

func (p *pool) anyReady() bool {
	ranked := p.ranked()
	return len(ranked) > 0 && ranked[0].ready
}

// serve forwards connections until the context ends, and then closes them all.
func (p *pool) serve(ctx context.Context, listener net.Listener) {
	var connections sync.WaitGroup
	defer connections.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = listener.Close() })

	for {
		client, err := listener.Accept()
		switch {
		case err == nil:
			connections.Go(func() { p.forward(ctx, client) })
		case errors.Is(err, net.ErrClosed):
			return
		default:
			// Keep serving: errors such as a lack of file descriptors are temporary, and the agent
			// may not be there to restart this process.
			log.Printf("accept a connection: %v", err)
			time.Sleep(time.Second)
		}
	}
}

func (p *pool) forward(ctx context.Context, client net.Conn) {
	defer client.Close()
	server := p.connect(ctx)
	if server == nil {
		reject(client)
		return
	}
	closeBoth := func() { _, _ = client.Close(), server.Close() }
	defer context.AfterFunc(ctx, closeBoth)()
	defer p.track(server)()

	// Half-close is not needed, as TLS marks the end of a stream itself. So EOF on either
	// side closes both.
	var directions sync.WaitGroup
	directions.Go(func() {
		_, _ = io.Copy(client, server.Conn)
		closeBoth()
	})
	_, _ = io.Copy(&pausableWriter{conn: server, to: &stallWatch{conn: server.Conn, stalled: func() { p.evictIfUnreachable(ctx, server.address) }}}, client)
	closeBoth()
	directions.Wait()
}

// reject answers with TLS's fatal alert "internal error". Kubernetes's clients treat a
// connection that is merely closed as a transient failure, and retry for ten seconds.
func reject(client net.Conn) {
	_ = client.SetDeadline(time.Now().Add(time.Second))
	_, _ = client.Write([]byte{21, 3, 3, 0, 2, 2, 80})
	// Drain the ClientHello: closing with unread data would reset the connection.
	_, _ = io.Copy(io.Discard, client)
}

// connect dials the upstreams in order of preference, and returns the first
// connection. It returns nil after connectTimeout or, if refuse is set, once all have
// failed.
func (p *pool) connect(ctx context.Context) *upstreamConn {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()

	connected, failed := make(chan *upstreamConn), make(chan string)
	dialling := map[string]bool{}
	for {
		round := time.After(redialInterval)
		for _, next := range p.ranked() {
			if dialling[next.Address] {
				continue
			}
			dialling[next.Address] = true
			go dial(ctx, next.Address, connected, failed)
			select {
			case conn := <-connected:
				return conn
			case address := <-failed:
				delete(dialling, address)
			case <-time.After(fallbackDelay):
			}
		}
		if len(dialling) == 0 && p.refuse.Load() {
			return nil
		}
		select {
		case conn := <-connected:
			return conn
		case address := <-failed:
			delete(dialling, address)
		case <-round:
		case <-ctx.Done():
			return nil
		}
	}
}

var dialer = net.Dialer{
	Timeout:         deadAfter,
	KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: deadAfter / 2, Interval: time.Second},
	Control: func(_, _ string, conn syscall.RawConn) error {
		var err error
		closed := conn.Control(func(fd uintptr) {
			err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(deadAfter.Milliseconds()))
		})
		return errors.Join(closed, err)
	},
}

func dial(ctx context.Context, address string, connected chan<- *upstreamConn, failed chan<- string) {
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		select {
		case failed <- address:
		case <-ctx.Done():
		}
		return
	}
	select {
	case connected <- &upstreamConn{Conn: conn, address: address}:
	case <-ctx.Done():
		_ = conn.Close()
	}
}
