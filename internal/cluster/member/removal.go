package member

import (
	"context"
	"time"

	"github.com/tholepin/thole/internal/kube"
)

// A Step is one part of a removal, under the name that users see.
type Step struct {
	Name string
	Run  func(context.Context, Progress) error
}

// A Removal takes one node out of a cluster.
type Removal struct {
	// Servers are the control planes that stay.
	Servers Cluster
	Node    Node
	// Answers is false for a node that is dead or cut off, and so can neither be drained nor leave by itself.
	Answers bool
	// Object and EtcdMember are nil if the cluster has none for the node.
	Object       *kube.Node
	EtcdMember   *EtcdMember
	DrainTimeout time.Duration
	// Stop, if set, ends the node's kubelet, which would otherwise register again.
	Stop Step
}

// Steps returns what is left to do, in order. The Node is deleted last: until then, a removal
// that was cut off can be found and finished.
func (r Removal) Steps() []Step {
	var steps []Step
	add := func(needed bool, name string, run func(context.Context, Progress) error) {
		if needed {
			steps = append(steps, Step{name, run})
		}
	}
	add(r.Answers && r.Object != nil, "drain", func(ctx context.Context, progress Progress) error {
		return r.Servers.Drain(ctx, *r.Object, time.Now().Add(r.DrainTimeout), progress)
	})
	add(r.Answers && r.EtcdMember != nil, "leave etcd", r.Node.LeaveEtcd)
	add(!r.Answers && r.EtcdMember != nil, "remove from etcd", func(ctx context.Context, _ Progress) error {
		return r.Servers.removeEtcdMember(ctx, r.EtcdMember.ID)
	})
	add(r.Stop.Run != nil, r.Stop.Name, r.Stop.Run)
	add(r.Object != nil, "delete the Node", func(ctx context.Context, progress Progress) error {
		return r.Servers.DeleteNode(ctx, r.Object.Name, progress)
	})
	return steps
}
