package discovery

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/resources"
)

const (
	patchTimeout = 10 * time.Second
	// reclaimGap is the least time between overwrites of another host's ID, so that two hosts with
	// one name do not overwrite each other in a tight loop.
	reclaimGap = time.Minute
)

// pusher writes the local affiliate to the annotations of this node's Node.
type pusher struct {
	nodes   *kube.Nodes
	changes *kube.Subscription[kube.Node]
	now     func() time.Time

	// claimedNode is the UID of the Node on which this node's ID was last seen.
	claimedNode types.UID
	reclaimed   time.Time
}

func pushController(nodes *kube.Nodes, now func() time.Time) reconcile.Controller {
	pusher := &pusher{nodes: nodes, now: now, changes: nodes.Subscribe(func(node kube.Node) any { return []any{node.UID, node.Annotations} })}
	return reconcile.Controller{
		Name:      "kubernetes-registry",
		Inputs:    resources.NodeAnd(resources.KubeAccess, resources.LocalAffiliate),
		Outputs:   []resources.Ref{resources.Diagnostics},
		Reconcile: pusher.reconcile,
	}
}

func (u *pusher) reconcile(ctx context.Context, p *reconcile.Pass) error {
	u.changes.Take(p.Wake)
	node, access := resources.Node(p), resources.KubeAccess.Get(p)
	if node == nil || access == nil {
		return nil
	}
	// A missing Node is reported by the controller that watches Nodes.
	own, exists := u.nodes.Get(node.Name())
	if !exists {
		return nil
	}

	var want map[string]string
	if node.Discovery.Kubernetes {
		local := resources.LocalAffiliate.Get(p)
		if local == nil {
			return reconcile.Waiting("the local affiliate")
		}
		want = annotate(local.Affiliate)
		if reclaimDelay := u.reclaimDelay(own, want[idKey]); reclaimDelay > 0 {
			resources.Diagnostics.ID("node-shared").Put(p, runtime.DiagnosticSpec{
				Message: fmt.Sprintf("another host keeps announcing itself as Node %s; give one of the two another name", own.Name),
				Details: []string{fmt.Sprintf("its addresses are %.256q", own.Annotations[addressesKey])},
			})
			p.After(reclaimDelay)
			return nil
		}
	}
	patch := difference(own.Annotations, want)
	if len(patch) == 0 {
		return nil
	}
	if err := patchAnnotations(ctx, *access, own.Name, patch); err != nil {
		return fmt.Errorf("annotate Node %s: %w", own.Name, err)
	}
	return nil
}

// reclaimDelay returns how long to wait before overwriting another ID on the Node. An ID that was
// there before this node's is from an earlier installation, and is overwritten at once.
func (u *pusher) reclaimDelay(own kube.Node, id string) time.Duration {
	switch seen := own.Annotations[idKey]; {
	case seen == id:
		u.claimedNode = own.UID
	case seen != "" && u.claimedNode == own.UID:
		if left := u.reclaimed.Add(reclaimGap).Sub(u.now()); left > 0 {
			return left
		}
		u.claimedNode, u.reclaimed = "", u.now()
	}
	return 0
}

// patchAnnotations uses a new connection. A KubeSpan change may have broken the shared one, and
// this patch may be what repairs the mesh.
func patchAnnotations(ctx context.Context, access resources.Access, name string, annotations map[string]*string) error {
	client, closeConnection, err := kube.UnsharedClient(access)
	if err != nil {
		return err
	}
	defer closeConnection()
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": annotations}})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patchTimeout)
	defer cancel()
	_, err = client.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager})
	return err
}
