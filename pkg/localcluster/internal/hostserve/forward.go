//go:build linux

package hostserve

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"
)

// dialTimeout is for a node that drops the packets, as one without a local pod does for some Services.
const dialTimeout = time.Second

// forward joins each connection to the first of the targets that accepts it, so it serves a
// hostPort on any one node as well as a NodePort.
func forward(listener net.Listener, targets func() []netip.AddrPort) error {
	for {
		client, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return err
		} else if err != nil {
			time.Sleep(dialTimeout) // The process is out of descriptors until connections end.
			continue
		}
		go func() {
			defer client.Close()
			for _, target := range targets() {
				if server, err := net.DialTimeout("tcp", target.String(), dialTimeout); err == nil {
					defer server.Close()
					join(client.(*net.TCPConn), server.(*net.TCPConn))
					return
				}
			}
		}()
	}
}

// join copies both ways, and passes on the end of each.
func join(a, b *net.TCPConn) {
	var group sync.WaitGroup
	for _, pair := range [][2]*net.TCPConn{{a, b}, {b, a}} {
		group.Go(func() {
			if _, err := io.Copy(pair[0], pair[1]); err != nil {
				_ = pair[0].Close()
			}
			_ = pair[0].CloseWrite()
		})
	}
	group.Wait()
}
