//go:build linux

// Package hostserve is the one process that a local cluster may have on the host itself. It
// forwards the published ports, and serves the registry.
//
// The caller opens the listeners, so a port that is taken fails its command. The process does
// nothing until it has been recorded, and exits if the caller dies first. Forwarding by nftables was
// rejected: for 127.0.0.1 it needs route_localnet, which opens the host's loopback to the nodes.
package hostserve

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
	"github.com/tholepin/thole/pkg/localcluster/internal/sandbox"
)

// Stage is the argument after sandbox.Command that must lead to Main.
const Stage = "serve"

// firstFD is that of the first listener.
const firstFD = 3

// spec is what the process reads from its input.
type spec struct {
	Store   inventory.Store
	Cluster *inventory.Cluster
}

// HostAddresses returns where a cluster listens for the host's clients: at its published ports, and then for its registry.
func HostAddresses(rec *inventory.Cluster) (all []netip.AddrPort) {
	for _, port := range rec.Ports {
		all = append(all, port.Host)
	}
	if rec.Registry != 0 {
		all = append(all, netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), rec.Registry))
	}
	return all
}

// Listen opens a port. With a link's name, it takes only what comes over that link.
func Listen(ctx context.Context, address netip.AddrPort, link string) (*os.File, error) {
	config := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) (err error) {
		if link != "" {
			_ = socket.Control(func(fd uintptr) { err = unix.BindToDevice(int(fd), link) }) // The socket is open.
		}
		return err
	}}
	// With "tcp", 0.0.0.0 would open the port for IPv6 too.
	listener, err := config.Listen(ctx, map[bool]string{true: "tcp4", false: "tcp6"}[address.Addr().Is4()], address.String())
	if failed, ok := errors.AsType[*os.SyscallError](err); ok {
		err = failed.Err
	}
	if err != nil {
		return nil, fmt.Errorf("listen on %s: %w", address, err)
	}
	defer listener.Close()
	return listener.(*net.TCPListener).File()
}

// Start starts the process, and has it begin once record has returned nil for it.
func Start(ctx context.Context, store inventory.Store, rec *inventory.Cluster, record func(sandbox.Process) error) error {
	cmd := exec.Command(rec.Binary, sandbox.Command, Stage)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = "/", []string{}, &syscall.SysProcAttr{Setsid: true}
	links := map[netip.AddrPort]string{}
	addresses := HostAddresses(rec)
	if rec.Registry != 0 {
		forNodes := netip.AddrPortFrom(rec.Network.Gateway(), rec.Registry)
		addresses, links[forNodes] = append(addresses, forNodes), rec.Network.Bridge
	}
	for _, address := range addresses {
		listener, err := Listen(ctx, address, links[address])
		if err != nil {
			return err
		}
		defer listener.Close()
		cmd.ExtraFiles = append(cmd.ExtraFiles, listener)
	}
	log, err := os.OpenFile(store.ServerLog(rec.Name), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stderr = log
	input, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	defer input.Close()
	process, err := sandbox.Identify(cmd.Process.Pid)
	// Reap it, or a long-lived caller would accumulate zombies.
	defer func() { go func() { _ = cmd.Wait() }() }()
	if err == nil {
		err = record(process)
	}
	if err != nil {
		return err
	}
	return json.NewEncoder(input).Encode(spec{Store: store, Cluster: rec})
}

// Main is the process, and returns its exit status.
func Main() int {
	if err := serve(); !errors.Is(err, io.EOF) {
		fmt.Fprintln(os.Stderr, "thole:", err)
	}
	return 1
}

func serve() error {
	var s spec
	if err := json.NewDecoder(os.Stdin).Decode(&s); err != nil {
		return err
	}
	next := uintptr(firstFD)
	group, ctx := errgroup.WithContext(context.Background())
	run := func(handle func(net.Listener) error) {
		file := os.NewFile(next, "listener")
		next++
		group.Go(func() error {
			listener, err := net.FileListener(file)
			if err != nil {
				return err
			}
			defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
			return handle(listener)
		})
	}
	for _, port := range s.Cluster.Ports {
		run(func(listener net.Listener) error {
			return forward(listener, func() []netip.AddrPort { return s.targets(port.Node) })
		})
	}
	if s.Cluster.Registry != 0 {
		server, err := newRegistry(s.Store.RegistryDir(s.Cluster.Name))
		if err != nil {
			return fmt.Errorf("open the registry: %w", err)
		}
		run(server.Serve)
		run(server.Serve)
	}
	return group.Wait()
}

// targets returns a port of each node that runs now.
func (s spec) targets(port uint16) (all []netip.AddrPort) {
	rec, err := s.Store.Load(s.Cluster.Name)
	if err != nil {
		return nil
	}
	for _, node := range rec.Nodes {
		if node.Init.Running() && !node.Isolated {
			all = append(all, netip.AddrPortFrom(node.Address, port))
		}
	}
	return all
}
