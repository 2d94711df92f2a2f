package discovery

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/resources"
)

const (
	patchTimeout = 10 * time.Second
	// reclaimGap keeps two hosts of one name from overwriting each other in a loop.
	reclaimGap = time.Minute
)

// pusher keeps the local affiliate in the annotations of this node's Node.
type pusher struct {
	nodes   *kube.Nodes
	changes *kube.Subscription[kube.Node]
	now     func() time.Time

	// held is the Node on which this node's ID was last seen.
	held      types.UID
	reclaimed time.Time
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
	// The wait for the Node is that of the controller which watches it.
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
		if pause := u.pause(own, want[idKey]); pause > 0 {
			resources.Diagnostics.ID("node-shared").Put(p, runtime.DiagnosticSpec{
				Message: fmt.Sprintf("another host keeps announcing itself as Node %s; give one of the two another name", own.Name),
				Details: []string{fmt.Sprintf("its addresses are %.256q", own.Annotations[addressesKey])},
			})
			p.After(pause)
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

// pause returns how long to leave another host's ID on the Node. One that was
// there first is that of an earlier installation, and is replaced at once.
func (u *pusher) pause(own kube.Node, id string) time.Duration {
	switch seen := own.Annotations[idKey]; {
	case seen == id:
		u.held = own.UID
	case seen != "" && u.held == own.UID:
		if left := u.reclaimed.Add(reclaimGap).Sub(u.now()); left > 0 {
			return left
		}
		u.held, u.reclaimed = "", u.now()
	}
	return 0
}

// patchAnnotations uses a connection of its own. A change of the mesh may have
// cut the shared one, and this very patch may be what mends the mesh.
func patchAnnotations(ctx context.Context, access resources.Access, name string, annotations map[string]*string) error {
	config := kube.Config(access)
	// client-go shares no connection of a config that has a proxy function.
	config.Proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	connection, err := rest.HTTPClientFor(config)
	if err != nil {
		return err
	}
	defer utilnet.CloseIdleConnectionsFor(connection.Transport)
	client, err := typedcorev1.NewForConfigAndClient(config, connection)
	if err != nil {
		return err
	}
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": annotations}})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patchTimeout)
	defer cancel()
	_, err = client.Nodes().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager})
	return err
}
