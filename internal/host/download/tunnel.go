package download

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/url"

	"golang.org/x/net/proxy"
)

// Dial opens a TCP connection to an address as the transport would for HTTPS, and reports whether
// it leads through a proxy. It is for gRPC, which knows only the proxy in the process's environment.
func Dial(ctx context.Context, transport *http.Transport, address string) (_ net.Conn, proxied bool, _ error) {
	via, err := transport.Proxy(&http.Request{URL: &url.URL{Scheme: "https", Host: address}})
	if err != nil {
		return nil, false, err
	}
	if via == nil {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		return conn, false, err
	}
	conn, err := dialThrough(ctx, via, transport.TLSClientConfig, address)
	if err != nil {
		return nil, true, fmt.Errorf("connect through the proxy %s: %w", via.Host, err)
	}
	return conn, true, nil
}

func dialThrough(ctx context.Context, via *url.URL, security *tls.Config, address string) (net.Conn, error) {
	var dialer proxy.ContextDialer
	switch via.Scheme {
	case "http":
		dialer = new(net.Dialer)
	case "https":
		dialer = &tls.Dialer{Config: security}
	default:
		socks, err := proxy.FromURL(via, proxy.Direct)
		if err != nil {
			return nil, err
		}
		return socks.(proxy.ContextDialer).DialContext(ctx, "tcp", address)
	}
	conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(via.Hostname(), cmp.Or(via.Port(), via.Scheme)))
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	if via.User != nil {
		password, _ := via.User.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(via.User.Username()+":"+password)))
	}
	reader := bufio.NewReader(conn)
	var response *http.Response
	if err = request.Write(conn); err == nil {
		response, err = http.ReadResponse(reader, request) //nolint:bodyclose // The body is the tunnel.
	}
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("it answers %s", response.Status)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return bufferedConn{conn, reader}, nil
}

// bufferedConn keeps the bytes that arrived together with the proxy's answer.
type bufferedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c bufferedConn) Read(data []byte) (int, error) { return c.reader.Read(data) }
