//go:build linux

package localcluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/tholepin/thole/pkg/localcluster/internal/inventory"
)

var (
	// ErrNotFound says that there is no such cluster.
	ErrNotFound = errors.New("no such cluster")
	// ErrExists says that a cluster already has the name.
	ErrExists = errors.New("the name is taken")
	// ErrNeedsRoot says that the caller is not root.
	ErrNeedsRoot = errors.New("local clusters need root")
)

// Cluster is a handle on a local cluster. It is safe for concurrent use.
type Cluster struct {
	store inventory.Store
	// initial is the record as first read. Use only its fields that never change.
	initial *inventory.Cluster
}

// Node describes a node at one moment.
type Node struct {
	// Name is also the node's host name.
	Name         string
	Address      netip.Addr
	ControlPlane bool
	// PID is the host's id of the node's PID 1, or zero if the node is stopped.
	PID int
	// Isolated is true between [Cluster.Isolate] and [Cluster.Heal].
	Isolated bool
}

// Open returns the cluster of that name, or [ErrNotFound].
func Open(name string) (*Cluster, error) {
	store, err := openStore()
	if err != nil {
		return nil, err
	}
	if err := checkName(name); err != nil {
		return nil, err
	}
	rec, err := store.Load(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cluster %q: %w", name, ErrNotFound)
	}
	if err != nil {
		return nil, err
	}
	return &Cluster{store: store, initial: rec}, nil
}

// List returns every cluster, in order of name.
func List() ([]*Cluster, error) {
	store, err := openStore()
	if err != nil {
		return nil, err
	}
	records, err := store.List()
	var clusters []*Cluster
	for _, rec := range records {
		clusters = append(clusters, &Cluster{store: store, initial: rec})
	}
	return clusters, err
}

// Name returns the cluster's name.
func (c *Cluster) Name() string { return c.initial.Name }

// CIDR returns the nodes' subnet.
func (c *Cluster) CIDR() netip.Prefix { return c.initial.Network.Subnet }

// Gateway returns the host's address on that subnet.
func (c *Cluster) Gateway() netip.Addr { return c.initial.Network.Gateway() }

// Bridge returns the name of the host's link that joins the nodes.
func (c *Cluster) Bridge() string { return c.initial.Network.Bridge }

// Offline reports whether the nodes have no route off this machine.
func (c *Cluster) Offline() bool { return c.initial.Network.Offline }

// Kubeconfig returns the path of the administrator's kubeconfig. With
// [Options.NoConfig] there is no file until the caller writes one.
func (c *Cluster) Kubeconfig() string { return c.store.Kubeconfig(c.Name()) }

// Talosconfig returns the path of the administrator's talosconfig, whose
// endpoints are the control planes. With [Options.NoConfig] there is no file
// until the caller writes one.
func (c *Cluster) Talosconfig() string { return c.store.Talosconfig(c.Name()) }

// Nodes returns the nodes as they are now, control planes first.
func (c *Cluster) Nodes() []Node {
	rec, err := c.load()
	if err != nil {
		rec = c.initial // The cluster has gone, and its processes with it.
	}
	nodes := make([]Node, len(rec.Nodes))
	for i, n := range rec.Nodes {
		nodes[i] = describe(n)
	}
	return nodes
}

func describe(n inventory.Node) Node {
	node := Node{Name: n.Name, Address: n.Address, ControlPlane: n.ControlPlane, Isolated: n.Isolated}
	if n.Init.Running() {
		node.PID = n.Init.PID
	}
	return node
}

func openStore() (inventory.Store, error) {
	dir, err := filepath.Abs(cmp.Or(os.Getenv("THOLE_CLUSTER_DIR"), "/var/lib/thole-clusters"))
	return inventory.Store(dir), err
}

// load reads the current record. It returns ErrNotFound if a newer cluster has taken the name.
func (c *Cluster) load() (*inventory.Cluster, error) {
	rec, err := c.store.Load(c.Name())
	if errors.Is(err, fs.ErrNotExist) || err == nil && rec.ID != c.initial.ID {
		return nil, ErrNotFound
	}
	return rec, err
}

// withLock calls f with the current record, while no other command changes the cluster.
func (c *Cluster) withLock(ctx context.Context, f func(*inventory.Cluster) error) error {
	if err := needRoot(); err != nil {
		return err
	}
	unlock, err := c.store.LockCluster(ctx, c.Name())
	if errors.Is(err, fs.ErrNotExist) {
		return ErrNotFound
	}
	if err != nil {
		return err
	}
	defer unlock()

	rec, err := c.load()
	if err != nil {
		return err
	}
	return f(rec)
}

func needRoot() error {
	if os.Geteuid() != 0 {
		return ErrNeedsRoot
	}
	return nil
}

// pick returns the nodes that have those addresses, or all if none is given.
func pick(rec *inventory.Cluster, addresses ...netip.Addr) ([]*inventory.Node, error) {
	var nodes []*inventory.Node
	var known []netip.Addr
	for i, node := range rec.Nodes {
		known = append(known, node.Address)
		if len(addresses) == 0 || slices.Contains(addresses, node.Address) {
			nodes = append(nodes, &rec.Nodes[i])
		}
	}
	for _, address := range addresses {
		if !slices.Contains(known, address) {
			return nil, fmt.Errorf("no node has the address %s; the nodes are %v", address, known)
		}
	}
	return nodes, nil
}
