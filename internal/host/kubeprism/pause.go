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
	// departurePause covers the moment at which a stopping API server stops taking requests,
	// half a second after it has left the "kubernetes" Service. Kubernetes 1.33 and 1.34 send
	// GOAWAY some tens of milliseconds later, and answer a request in between with "retry
	// in 1 s". A request that is held instead is sent to another server upon the GOAWAY.
	departurePause = 700 * time.Millisecond
	// RequestedPause is how long a new [Settings.Pause] holds all requests.
	RequestedPause = 450 * time.Millisecond
)

// pause holds back for a time what the clients of some connections send.
func (p *pool) pause(d time.Duration, affected func(*link) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	until := time.Now().Add(d)
	for conn := range p.links {
		if last := conn.pausedUntil.Load(); affected(conn) && (last == nil || last.Before(until)) {
			conn.pausedUntil.Store(&until)
		}
	}
}

// depart prepares for the stop of an upstream. Only HTTP/2 is paused: a request in HTTP/1.1
// would be lost, as the server closes a connection that it takes for idle.
func (p *pool) depart(address string) {
	p.mark(address, false)
	p.pause(departurePause, func(conn *link) bool { return conn.address == address && conn.http2.Load() })
}

// uplink writes a client's bytes to its upstream, unless their link is paused.
type uplink struct {
	link    *link
	to      io.Writer
	greeted bool
}

func (u *uplink) Write(data []byte) (int, error) {
	if !u.greeted {
		u.greeted = true
		u.link.http2.Store(offersHTTP2(data))
	}
	if until := u.link.pausedUntil.Load(); until != nil {
		time.Sleep(time.Until(*until))
	}
	return u.to.Write(data)
}

// offersHTTP2 reports whether data is a TLS ClientHello that offers HTTP/2, which an API server then takes.
func offersHTTP2(data []byte) (offers bool) {
	// The handshake always fails, after the ClientHello has been parsed.
	_ = tls.Server(recording{from: bytes.NewReader(data)}, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		offers = slices.Contains(hello.SupportedProtos, "h2")
		return nil, errors.ErrUnsupported
	}}).Handshake()
	return offers
}

// recording is a connection that replays bytes, and discards the answer.
type recording struct {
	net.Conn
	from io.Reader
}

func (r recording) Read(data []byte) (int, error) { return r.from.Read(data) }
func (recording) Write(data []byte) (int, error)  { return len(data), nil }
