//go:build linux

package localcluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/tholepin/thole/internal/host/files"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/pkg/localcluster/internal/cgroups"
	"github.com/tholepin/thole/pkg/localcluster/internal/hostserve"
	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
	"github.com/tholepin/thole/pkg/localcluster/internal/sandbox"
)

// This file has what a cluster takes from the host on request: ports, folders, processors and memory.

// Port forwards a TCP port of the host to the first running node that accepts the connection.
type Port struct {
	// Address is 127.0.0.1 if zero.
	Address    netip.Addr
	Host, Node uint16
}

// ParsePort reads [ADDRESS:]HOST:NODE. An IPv6 address is in brackets.
func ParsePort(text string) (Port, error) {
	bare := strings.TrimSuffix(text, "/tcp")
	at := strings.LastIndexByte(bare, ':')
	host := bare[:max(at, 0)]
	if !strings.Contains(host, ":") {
		host = "127.0.0.1:" + host
	}
	listen, hostErr := netip.ParseAddrPort(host)
	node, nodeErr := strconv.ParseUint(bare[at+1:], 10, 16)
	if hostErr != nil || nodeErr != nil || listen.Port() == 0 || node == 0 {
		return Port{}, fmt.Errorf("port %q: write [ADDRESS:]HOST:NODE with two TCP ports from 1 to 65535, as in 8080:30080", text)
	}
	return Port{Address: listen.Addr(), Host: listen.Port(), Node: uint16(node)}, nil
}

// Mount shows a file or folder of the host in every node.
type Mount struct {
	Host, Node string
	ReadOnly   bool
}

// ParseMount reads HOST:NODE[:ro].
func ParseMount(text string) (Mount, error) {
	bare, readOnly := strings.CutSuffix(text, ":ro")
	// The host's path may have a colon.
	at := strings.LastIndex(strings.TrimSuffix(bare, ":rw"), ":/")
	if at <= 0 || strings.Contains(strings.TrimSuffix(bare, ":rw")[at+1:], ":") {
		return Mount{}, fmt.Errorf("mount %q: write HOST:NODE or HOST:NODE:ro, with an absolute path in the node", text)
	}
	return Mount{Host: bare[:at], Node: strings.TrimSuffix(bare, ":rw")[at+1:], ReadOnly: readOnly}, nil
}

// Limits are what one node may use, and what it reports as its capacity. A zero field is no limit.
type Limits struct {
	CPUs int
	// Memory is in bytes.
	Memory int64
}

// leastMemory leaves room for a worker's own programs.
const leastMemory = 256 << 20

func (l Limits) check() error {
	if usable := len(cgroups.UsableCPUs()); l.CPUs < 0 || l.CPUs > usable {
		return fmt.Errorf("a node cannot have %d CPUs; this machine has %d", l.CPUs, usable)
	}
	if l.Memory != 0 && l.Memory < leastMemory {
		return fmt.Errorf("a node needs at least 256Mi of memory, not %d bytes", l.Memory)
	}
	return nil
}

// applyTo leaves the node's limit where this has none.
func (l Limits) applyTo(node *inventory.Node) {
	node.CPUs, node.Memory = cmp.Or(l.CPUs, node.CPUs), cmp.Or(l.Memory, node.Memory)
}

// Registry returns the name of the cluster's registry, such as "localhost:5001", or "" if it has none.
func (c *Cluster) Registry() string { return c.initial.RegistryName() }

// findMounts checks the mounts, and returns them with parents before what is mounted in them.
func findMounts(mounts []Mount) (found []sandbox.Mount, err error) {
	for _, given := range mounts {
		m := sandbox.Mount{Node: filepath.Clean(given.Node), ReadOnly: given.ReadOnly}
		err := sandbox.CheckMountPoint(m.Node, paths.Data, paths.Run, paths.Logs, paths.EtcdData, paths.KubeletData, paths.PodLogs, paths.ContainerLogs, "/var/run")
		if slices.ContainsFunc(found, func(other sandbox.Mount) bool { return other.Node == m.Node }) {
			err = errors.New("another mount has that path in the node")
		}
		if err == nil {
			m.Host, err = realPath(given.Host)
		}
		if err != nil {
			return nil, fmt.Errorf("mount %s at %s: %w", given.Host, given.Node, err)
		}
		found = append(found, m)
	}
	slices.SortFunc(found, func(a, b sandbox.Mount) int { return strings.Compare(a.Node, b.Node) })
	return found, nil
}

// checkCovered refuses a mount above a path that the node needs, unless the host's folder has
// that path. Its mount point would otherwise be made in that folder.
func checkCovered(rec *inventory.Cluster) error {
	needed := sharedFiles(rec)
	for _, m := range rec.Mounts {
		needed = append(needed, m.Node)
	}
	for _, m := range rec.Mounts {
		for _, path := range needed {
			if inside, covered := strings.CutPrefix(path, m.Node+"/"); covered && !files.Exists(filepath.Join(m.Host, inside)) {
				return fmt.Errorf("mount %s at %s: it would cover %s, which the node needs; choose another path in the node", m.Host, m.Node, path)
			}
		}
	}
	return nil
}

func realPath(path string) (string, error) {
	if path == "" {
		return "", errors.New("the path is empty")
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// firstRegistryPort is where the search for a free one begins. Many tools' examples use it.
const firstRegistryPort = 5001

// choosePorts records the cluster's ports, if they are free now and no stopped cluster will need them.
func choosePorts(ctx context.Context, rec *inventory.Cluster, opts Options, others []*inventory.Cluster) error {
	check := func(address netip.AddrPort) error {
		for _, other := range append(slices.Clip(others), rec) {
			if slices.ContainsFunc(hostserve.HostAddresses(other), func(taken netip.AddrPort) bool {
				return taken == address || taken.Port() == address.Port() && (taken.Addr().IsUnspecified() || address.Addr().IsUnspecified())
			}) {
				return fmt.Errorf("listen on %s: cluster %q has that port", address, other.Name)
			}
		}
		listener, err := hostserve.Listen(ctx, address, "")
		if err != nil {
			return err
		}
		return listener.Close()
	}
	loopback := netip.MustParseAddr("127.0.0.1")
	for _, port := range opts.Ports {
		address := netip.AddrPortFrom(cmp.Or(port.Address, loopback), port.Host)
		if port.Host == 0 || port.Node == 0 {
			return errors.New("a published port is zero")
		}
		if err := check(address); err != nil {
			return fmt.Errorf("%w; publish another", err)
		}
		rec.Ports = append(rec.Ports, inventory.Port{Host: address, Node: port.Node})
	}
	for port := cmp.Or(opts.RegistryPort, firstRegistryPort); rec.Registry == 0 && (opts.Registry || opts.RegistryPort != 0); port++ {
		if err := check(netip.AddrPortFrom(loopback, port)); err == nil {
			rec.Registry = port
		} else if opts.RegistryPort != 0 || port >= firstRegistryPort+1000 {
			return fmt.Errorf("%w; give the registry another port", err)
		}
	}
	return nil
}

// startServer starts the process behind the cluster's ports, if it has any.
func startServer(ctx context.Context, store inventory.Store, rec *inventory.Cluster) error {
	if len(hostserve.HostAddresses(rec)) == 0 || rec.Server.Process.Running() {
		return nil
	}
	facts, err := cgroups.Probe()
	if err = errors.Join(err, stopServer(ctx, rec)); err != nil {
		return err
	}
	// In the caller's cgroup, it would end with the caller's login.
	plan, err := cgroups.Place(facts, "thole-"+rec.ID+"-"+rec.Name+"-ports")
	if err != nil {
		return err
	}
	return hostserve.Start(ctx, store, rec, func(process sandbox.Process) error {
		rec.Server = inventory.Server{Process: process, Cgroups: plan}
		if err := store.Save(rec); err != nil {
			return err
		}
		return plan.Create(ctx, process.PID, cgroups.Limits{})
	})
}

func stopServer(ctx context.Context, rec *inventory.Cluster) error {
	if err := rec.Server.Process.Stop(ctx, true, func() {}); err != nil {
		return err
	}
	if err := rec.Server.Cgroups.Remove(ctx); err != nil {
		return err
	}
	rec.Server = inventory.Server{}
	return nil
}
