//go:build linux

package kubeprism

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"time"
)

const (
	// shutdownPause covers the moment at which a stopping API server stops taking
	// requests, half a second after it has left the "kubernetes" Service. Kubernetes 1.33
	// and 1.34 send GOAWAY some tens of milliseconds later, and answer a request in
	// between with "retry in 1 s". A request that is delayed instead goes to another
	// server when the GOAWAY arrives.
	shutdownPause = 700 * time.Millisecond
	// RequestedPause is how long a new [Settings.Pause] delays all requests.
	RequestedPause = 450 * time.Millisecond
)

// pause delays, for d from now, what clients send on the affected connections.
func (p *pool) pause(d time.Duration, affected func(*upstreamConn) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	until := time.Now().Add(d)
	for conn := range p.conns {
		if last := conn.pausedUntil.Load(); affected(conn) && (last == nil || last.Before(until)) {
			conn.pausedUntil.Store(&until)
		}
	}
}

// prepareForShutdown marks a stopping upstream as not ready, and pauses its HTTP/2
// connections. A paused HTTP/1.1 request would be lost, as the server closes a
// connection that looks idle.
func (p *pool) prepareForShutdown(address string) {
	p.mark(address, false)
	p.pause(shutdownPause, func(conn *upstreamConn) bool { return conn.address == address && conn.http2.Load() })
}

// pausableWriter copies a client's bytes to its upstream, and blocks while their
// connection is paused.
type pausableWriter struct {
	conn     *upstreamConn
	to       io.Writer
	sawHello bool
}

func (w *pausableWriter) Write(data []byte) (int, error) {
	if !w.sawHello {
		w.sawHello = true
		w.conn.http2.Store(offersHTTP2(data))
	}
	if until := w.conn.pausedUntil.Load(); until != nil {
		time.Sleep(time.Until(*until))
	}
	return w.to.Write(data)
}

// offersHTTP2 reports whether data is a TLS ClientHello that offers HTTP/2, which an
// API server always accepts.
func offersHTTP2(data []byte) (offers bool) {
	// The handshake serves only to parse the ClientHello, and always fails.
	_ = tls.Server(replayConn{from: bytes.NewReader(data)}, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		offers = slices.Contains(hello.SupportedProtos, "h2")
		return nil, errors.ErrUnsupported
	}}).Handshake()
	return offers
}

// replayConn is a connection that reads from a buffer, and discards writes.
type replayConn struct {
	net.Conn
	from io.Reader
}

func (r replayConn) Read(data []byte) (int, error) { return r.from.Read(data) }
func (replayConn) Write(data []byte) (int, error)  { return len(data), nil }
