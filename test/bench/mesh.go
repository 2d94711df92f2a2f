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
	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/tholepin/thole/pkg/localcluster"
)

const (
	transfers    = 3
	transferTime = 2 * time.Second
)

// meshThroughput sends from the worker to the control plane's own address, before and after the mesh is turned on.
func meshThroughput(ctx context.Context, c *cluster) ([]figure, error) {
	to, from := c.Nodes()[0], c.Nodes()[1]
	var figures []figure
	measure := func(name, link string) error {
		for range transfers {
			rate, err := transfer(ctx, from, to, link, transferTime)
			if err != nil {
				return err
			}
			figures = append(figures, figure{name, "Mbit/s", rate})
		}
		return nil
	}
	if err := measure("plain_link", "eth0"); err != nil {
		return nil, err
	}
	if err := command(ctx, talosctl, "patch", "mc", "--talosconfig", c.Talosconfig(), "--nodes", from.Address.String()+","+to.Address.String(),
		"--patch", `machine: {network: {kubespan: {enabled: true}}}`); err != nil {
		return nil, err
	}
	if err := poll(ctx, "the mesh", func(ctx context.Context) error {
		_, err := transfer(ctx, from, to, constants.KubeSpanLinkName, transferTime/4)
		return err
	}); err != nil {
		return nil, err
	}
	err := measure(mesh, constants.KubeSpanLinkName)
	return figures, err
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
