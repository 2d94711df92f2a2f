//go:build e2e && long && linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/prometheus/procfs"

	"github.com/tholepin/thole/pkg/localcluster"
)

const (
	// Many short turns share a drift in the machine's speed more evenly than a few long ones.
	transfers    = 15
	transferTime = time.Second
)

// route is the way of a stream. An end is a node, or anything else with a process and an address.
type route struct {
	name     string
	from, to localcluster.Node
	// link is the one by which the data must come in.
	link string
}

// measure waits until each route carries data, and then sends on them in turn.
func measure(ctx context.Context, routes ...route) (figures []figure, _ error) {
	for _, r := range routes {
		if err := poll(ctx, r.name, func(ctx context.Context) error {
			_, err := transfer(ctx, r.from, r.to, r.link, transferTime/4)
			return err
		}); err != nil {
			return nil, err
		}
	}
	for range transfers {
		for _, r := range routes {
			rate, err := transfer(ctx, r.from, r.to, r.link, transferTime)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", r.name, err)
			}
			figures = append(figures, figure{r.name, "Mbit/s", rate})
		}
	}
	return figures, nil
}

// transfer returns the rate of one TCP stream, in Mbit/s. It fails unless the data came in by that link.
func transfer(ctx context.Context, from, to localcluster.Node, link string, d time.Duration) (float64, error) {
	before, err := receivedBy(to, link)
	if err != nil {
		return 0, err
	}
	listener, err := onNetwork(to, func() (*net.TCPListener, error) {
		return net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(netip.AddrPortFrom(to.Address, 0)))
	})
	if err != nil {
		return 0, err
	}
	defer listener.Close()
	sender, err := onNetwork(from, func() (net.Conn, error) {
		return (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "tcp4", listener.Addr().String())
	})
	if err != nil {
		return 0, err
	}
	defer sender.Close()
	if err := listener.SetDeadline(time.Now().Add(time.Second)); err != nil {
		return 0, err
	}
	receiver, err := listener.Accept()
	if err != nil {
		return 0, err
	}
	defer receiver.Close()

	began := time.Now()
	if err := receiver.SetDeadline(began.Add(d)); err != nil {
		return 0, err
	}
	go func() {
		for block := make([]byte, 128<<10); ; {
			if _, err := sender.Write(block); err != nil {
				return // It has been closed.
			}
		}
	}()
	// io.Discard alone would read in small blocks.
	size, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{receiver}, make([]byte, 128<<10))
	took := time.Since(began)
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return 0, errors.Join(errors.New("the stream ended early"), err)
	}
	after, err := receivedBy(to, link)
	if err != nil {
		return 0, err
	}
	if size == 0 || after-before < uint64(size) {
		return 0, fmt.Errorf("%d bytes arrived, and %s carried %d", size, link, after-before)
	}
	return 8 * float64(size) / took.Seconds() / 1e6, nil
}

func receivedBy(node localcluster.Node, link string) (uint64, error) {
	process, err := procfs.NewProc(node.PID)
	if err != nil {
		return 0, err
	}
	links, err := process.NetDev()
	if err != nil {
		return 0, err
	}
	counters, ok := links[link]
	if !ok {
		return 0, fmt.Errorf("%s has no link %s", node.Name, link)
	}
	return counters.RxBytes, nil
}
