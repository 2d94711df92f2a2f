// Package nodeobject watches the cluster's Nodes, and keeps the config's labels, annotations and
// taints on this node's Node.
//
// It changes only the keys that the config has set, which it lists in annotations on the Node.
package nodeobject

import (
	"context"
	"fmt"

	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

// Watch fills the agent's shared cache of Nodes, and publishes the status of this node's. It
// watches all Nodes if the config needs them, and otherwise only this one.
func Watch(nodes *kube.Nodes) reconcile.Controller {
	changes := nodes.Subscribe(func(node kube.Node) any { return node })
	return reconcile.Controller{
		Name:    "nodes",
		Service: render.KubeletService,
		Inputs:  resources.NodeAnd(resources.KubeAccess, resources.APIServerStatus),
		Outputs: []resources.Ref{resources.NodeStatuses},
		Reconcile: func(_ context.Context, p *reconcile.Pass) error {
			changes.Take(p.Wake)
			node, access := resources.Node(p), resources.KubeAccess.Get(p)
			if node == nil || access == nil {
				nodes.Clear()
				return nil
			}

			name, wanted := node.Name(), scopeOf(node)
			watching, err := p.Go(reconcile.Task{Name: "watch", Key: []any{*access, name, wanted}, Work: func(ctx context.Context, working func()) error {
				return watchNodes(ctx, *access, nodes, name, wanted, working)
			}})
			if resources.AwaitsAPIServer(p) {
				err = nil
			}
			p.Unfinished(reconcile.Until(watching, err, "the list of Nodes"))

			if own, exists := nodes.Get(name); exists {
				resources.NodeStatuses.ID(name).Put(p, k8s.NodeStatusSpec{
					Nodename: name, NodeReady: own.Ready, Unschedulable: own.Unschedulable, Labels: own.Labels, Annotations: own.Annotations, PodCIDRs: own.PodCIDRs,
				})
			} else if !node.Kubelet.SkipRegistration {
				p.Unfinished(reconcile.Waiting("the kubelet to register Node %s", name))
			}
			return nil
		},
	}
}

// scope is which Nodes an agent watches.
type scope int

const (
	ownNode scope = iota
	allNodes
	// allIfAllowed is for a worker that has yet to learn its CNI. If that turns out to be the
	// built-in network, a list of only this Node would cut the pods off from all others.
	allIfAllowed
)

func scopeOf(node *render.Node) scope {
	switch {
	case node.ReadsAllNodes():
		return allNodes
	case node.MayRunPodNetwork():
		return allIfAllowed
	default:
		return ownNode
	}
}

func watchNodes(ctx context.Context, access resources.Access, nodes *kube.Nodes, name string, wanted scope, working func()) error {
	client, err := kube.Client(access)
	if err != nil {
		return err
	}
	var filter metav1.ListOptions
	if wanted == ownNode {
		filter.FieldSelector = "metadata.name=" + name
	}
	err = kube.Watch(ctx, client.CoreV1().Nodes(), filter, nodes, working)
	if wanted == ownNode || !apierrors.IsForbidden(err) {
		return err
	}
	if wanted == allIfAllowed {
		return watchNodes(ctx, access, nodes, name, ownNode, working)
	}
	// Listing all Nodes is forbidden. Still fetch this one, for the controllers that need no other.
	if own, err := client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{}); err == nil {
		nodes.Set(own)
	}
	return fmt.Errorf("%w; the control planes grant this only if their config has the built-in pod network or the Kubernetes discovery registry", err)
}
