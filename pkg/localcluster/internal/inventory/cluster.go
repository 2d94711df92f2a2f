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
	// Expect is nil unless create went as far as fetching a kubeconfig.
	Expect *Expect `json:"expect,omitempty"`
	Nodes  []Node  `json:"nodes"`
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

	// The rest describes the latest boot, and is cleared by a stop.
	Booted  time.Time       `json:"booted,omitzero"`
	Init    sandbox.Process `json:"init,omitzero"`
	Cgroups cgroups.Plan    `json:"cgroups,omitzero"`
}

// Nodes lays out a cluster's nodes: control planes right after the gateway, then workers.
func Nodes(cluster string, network hostnet.Network, controlPlanes, workers int) []Node {
	nodes := make([]Node, 0, controlPlanes+workers)
	address := network.Gateway()
	for i := range controlPlanes + workers {
		address = address.Next()
		node := Node{ControlPlane: i < controlPlanes, Address: address, Link: network.Port(i + 1)}
		if node.ControlPlane {
			node.Name = fmt.Sprintf("%s-controlplane-%d", cluster, i+1)
		} else {
			node.Name = fmt.Sprintf("%s-worker-%d", cluster, i+1-controlPlanes)
		}
		nodes = append(nodes, node)
	}
	return nodes
}
