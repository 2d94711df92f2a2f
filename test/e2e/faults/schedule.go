// Package faults breaks a three-control-plane cluster while clients write to it,
// and checks that nothing that was acknowledged is lost.
//
// The schedule follows from a seed. Faults come one at a time, and the cluster has
// to heal by itself before the next. The short run is part of the tests in ../ha,
// whose cluster it shares.
package faults

import "math/rand/v2"

// Kind is a way of breaking a node.
type Kind string

// The kinds of fault. A blackout cuts the power of all nodes.
const (
	KillAgent   Kind = "kill agent"
	KillEtcd    Kind = "kill etcd"
	KillKubelet Kind = "kill kubelet"
	PowerCut    Kind = "power cut"
	Blackout    Kind = "blackout"
	Partition   Kind = "partition"
	FullDisk    Kind = "full disk"
	FreezeAgent Kind = "freeze agent"
	// ChangeConfig restarts an API server for a new flag, and kills the agent meanwhile.
	ChangeConfig Kind = "change config"
)

// Kinds lists them all.
var Kinds = []Kind{KillAgent, KillEtcd, KillKubelet, PowerCut, Blackout, Partition, FullDisk, FreezeAgent, ChangeConfig}

// Fault is one step of a schedule.
type Fault struct {
	Kind Kind
	// Node is an index. If Leader is set, etcd's leader at the time is hit instead.
	Node   int
	Leader bool
}

// Schedule returns faults in rounds, each of which has every kind once.
func Schedule(seed uint64, count, nodes int) []Fault {
	random := rand.New(rand.NewPCG(seed, 0))
	var faults []Fault
	for len(faults) < count {
		for _, i := range random.Perm(len(Kinds)) {
			faults = append(faults, Fault{Kind: Kinds[i], Node: random.IntN(nodes), Leader: random.IntN(2) == 0})
		}
	}
	return faults[:count]
}
