//go:build linux

package wireguard

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"syscall"

	"golang.zx2c4.com/wireguard/conn"
	"golang.zx2c4.com/wireguard/device"
	"golang.zx2c4.com/wireguard/tun"

	"github.com/tholepin/thole/internal/host/files"
)

// SocketDir is where WireGuard's tools look for links that a process serves.
const SocketDir = "/var/run/wireguard"

// Socket returns the path at which Serve listens.
func Socket(name string) string { return filepath.Join(SocketDir, name+".sock") }

// Serve carries the packets of a userspace link until the context ends or the
// link is deleted. It calls ready once the link can be configured. SocketDir
// must exist.
func Serve(ctx context.Context, name string, ready func()) error {
	if err := serve(ctx, name, ready); err != nil {
		return fmt.Errorf("serve link %s: %w", name, err)
	}
	return nil
}

func serve(ctx context.Context, name string, ready func()) error {
	// Check that the link exists: CreateTUN would otherwise make one that disappears with
	// this process.
	link, err := net.InterfaceByName(name)
	if err != nil {
		return err
	}
	tunnel, err := tun.CreateTUN(name, link.MTU)
	if err != nil {
		return err
	}
	dev := device.NewDevice(tunnel, fragmenting{conn.NewDefaultBind()}, device.NewLogger(device.LogLevelSilent, ""))
	defer dev.Close()
	// Bring the device up now. Left to the link's own event that would happen later, and
	// the error for a port in use would be lost.
	if err := dev.Up(); err != nil {
		return err
	}

	socket := Socket(name)
	if err := files.Remove(socket); err != nil {
		return err
	}
	// The agent's umask makes the socket writable only by root, so no other user can connect.
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", socket)
	if err != nil {
		return err
	}
	defer listener.Close()
	failed := make(chan error, 1)
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				failed <- err
				return
			}
			go dev.IpcHandle(client)
		}
	}()

	ready()
	select {
	case <-ctx.Done():
		return nil
	case err := <-failed:
		return err
	case <-dev.Wait():
		return errors.New("it was deleted")
	}
}

// fragmenting sends packets one by one when the kernel refuses them as a batch, which
// it does if they exceed the path MTU; it fragments a single packet instead. That happens
// on a path that is too narrow for the tunnel's MTU.
type fragmenting struct{ conn.Bind }

func (f fragmenting) Send(packets [][]byte, to conn.Endpoint) error {
	err := f.Bind.Send(packets, to)
	if !errors.Is(err, syscall.EMSGSIZE) && !errors.Is(err, syscall.EINVAL) {
		return err
	}
	// Resending the whole batch is safe: the peer drops duplicates.
	for i := range packets {
		if err := f.Bind.Send(packets[i:i+1], to); err != nil {
			return err
		}
	}
	return nil
}
