//go:build linux

// Package inventory keeps on disk which local clusters exist, with one record for each.
//
// A record is saved before anything that it describes is made, and is the last thing to be
// removed, so a destroy can finish whatever a killed command began. Records contain no
// secret and anyone may read them.
//
// This is not a ledger like the agent's, which lists single changes for one process to undo.
// A record describes a cluster, from which the name of each link, table and cgroup follows,
// and several commands use the records at once.
package inventory

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/tholepin/thole/pkg/localcluster/internal/cgroups"
	"github.com/tholepin/thole/pkg/localcluster/internal/hostnet"
	"github.com/tholepin/thole/pkg/localcluster/internal/sandbox"
)

// format is the version of the record's layout.
const format = 1

// Cluster is the record of one cluster.
type Cluster struct {
	Format int    `json:"format"`
	Name   string `json:"name"`
	// ID is random and part of the name of every link, table and cgroup, so
	// that a thing with such a name is provably this cluster's.
	ID      string          `json:"id"`
	Created time.Time       `json:"created"`
	Network hostnet.Network `json:"network"`
	Binary  string          `json:"binary"`
	Bundle  string          `json:"bundle,omitempty"`
	// Libexec lists the folders of runtime programs that came with Binary.
	Libexec []string `json:"libexec,omitempty"`
	// Copies are the host's programs that each node gets a copy of.
	Copies []string `json:"copies,omitempty"`
	// Containerd is the program that the nodes run.
	Containerd string `json:"containerd,omitempty"`

	Mounts  []sandbox.Mount `json:"mounts,omitempty"`
	Private bool            `json:"private,omitempty"`
	Ports   []Port          `json:"ports,omitempty"`
	// Registry is the port of the cluster's registry, or zero.
	Registry uint16 `json:"registry,omitempty"`
	Server   Server `json:"server,omitzero"`

	// Expect is nil unless create went as far as fetching a kubeconfig.
	Expect *Expect `json:"expect,omitempty"`
	Nodes  []Node  `json:"nodes"`
}

// Port is a published port.
type Port struct {
	Host netip.AddrPort `json:"host"`
	Node uint16         `json:"node"`
}

// Server is the process behind the published ports and the registry.
type Server struct {
	Process sandbox.Process `json:"process"`
	Cgroups cgroups.Plan    `json:"cgroups"`
}

// RegistryName returns the name by which both the host and the nodes know the registry, or "".
func (c *Cluster) RegistryName() string {
	if c.Registry == 0 {
		return ""
	}
	return fmt.Sprint("localhost:", c.Registry)
}

// Endpoints returns the addresses of the control planes.
func (c *Cluster) Endpoints() (endpoints []string) {
	for _, node := range c.Nodes {
		if node.ControlPlane {
			endpoints = append(endpoints, node.Address.String())
		}
	}
	return endpoints
}

// First returns the first node of a role, or nil.
func (c *Cluster) First(controlPlane bool) *Node {
	if at := slices.IndexFunc(c.Nodes, func(node Node) bool { return node.ControlPlane == controlPlane }); at >= 0 {
		return &c.Nodes[at]
	}
	return nil
}

// NextNode returns a node of a role, with the first free name and address.
func (c *Cluster) NextNode(controlPlane bool) (Node, error) {
	if err := hostnet.CheckSubnet(c.Network.Subnet, len(c.Nodes)+1); err != nil || len(c.Nodes) >= hostnet.MaxNodes {
		return Node{}, fmt.Errorf("it has no room for more than %d nodes", len(c.Nodes))
	}
	node := Node{ControlPlane: controlPlane, Address: c.Network.Gateway().Next()}
	for slices.ContainsFunc(c.Nodes, func(other Node) bool { return other.Address == node.Address }) {
		node.Address = node.Address.Next()
	}
	for i := 1; node.Name == "" || slices.ContainsFunc(c.Nodes, func(other Node) bool { return other.Name == node.Name }); i++ {
		node.Name = nodeName(c.Name, controlPlane, i)
	}
	node.Link = c.Network.PortOf(node.Address)
	return node, nil
}

// Insert adds a node after the others of its role.
func (c *Cluster) Insert(node Node) {
	at := len(c.Nodes)
	if node.ControlPlane {
		at = len(c.Endpoints())
	}
	c.Nodes = slices.Insert(c.Nodes, at, node)
}

// Expect says what the cluster's configs will bring up, and so what to wait for.
type Expect struct {
	ControlPlaneNodes bool `json:"controlPlaneNodes"`
	WorkerNodes       bool `json:"workerNodes"`
	PodNetwork        bool `json:"podNetwork"`
	KubeProxy         bool `json:"kubeProxy"`
	CoreDNS           bool `json:"coreDNS"`
}

// Node is the record of one node.
type Node struct {
	Name         string     `json:"name"`
	ControlPlane bool       `json:"controlPlane"`
	Address      netip.Addr `json:"address"`
	Link         string     `json:"link"`
	// CPUs and Memory, in bytes, are its limits, or zero.
	CPUs   int   `json:"cpus,omitempty"`
	Memory int64 `json:"memory,omitempty"`
	// Isolated is set while it is cut off from the other nodes.
	Isolated bool `json:"isolated,omitempty"`

	// The rest describes the latest boot, and is cleared by a stop.
	Booted  time.Time       `json:"booted,omitzero"`
	Init    sandbox.Process `json:"init,omitzero"`
	Cgroups cgroups.Plan    `json:"cgroups,omitzero"`
}

// ForgetBoot clears what describes the latest boot.
func (n *Node) ForgetBoot() {
	n.Booted, n.Init, n.Cgroups = time.Time{}, sandbox.Process{}, cgroups.Plan{}
}

func nodeName(cluster string, controlPlane bool, number int) string {
	if controlPlane {
		return fmt.Sprintf("%s-controlplane-%d", cluster, number)
	}
	return fmt.Sprintf("%s-worker-%d", cluster, number)
}

// Nodes lays out a cluster's nodes: control planes right after the gateway, then workers.
func Nodes(cluster string, network hostnet.Network, controlPlanes, workers int) []Node {
	nodes := make([]Node, 0, controlPlanes+workers)
	address := network.Gateway()
	for i := range controlPlanes + workers {
		address = address.Next()
		node := Node{ControlPlane: i < controlPlanes, Address: address, Link: network.Port(i + 1)}
		if node.Name = nodeName(cluster, true, i+1); !node.ControlPlane {
			node.Name = nodeName(cluster, false, i+1-controlPlanes)
		}
		nodes = append(nodes, node)
	}
	return nodes
}
