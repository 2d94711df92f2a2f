package lifecycle

import (
	"context"
	"errors"
	"time"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/resources"
)

const (
	drainLimit     = 5 * time.Minute
	requestTimeout = 15 * time.Second
)

// Cluster is what an action needs of Kubernetes.
type Cluster interface {
	// Drain cordons this node and evicts its pods. It calls report with what it is waiting for.
	Drain(ctx context.Context, view resources.Reader, intent resources.Lifecycle, report func(string)) error
}

// Kubernetes is the Cluster that the node's config names.
type Kubernetes struct{}

// Drain implements Cluster.
func (Kubernetes) Drain(ctx context.Context, view resources.Reader, intent resources.Lifecycle, report func(string)) error {
	node := resources.Node(view)
	if node == nil || node.Kubelet.SkipRegistration {
		return nil
	}
	// After an agent restart, the Node's status and the credentials take a moment to appear.
	own := resources.NodeStatuses.ID(node.Name())
	for deadline := time.Now().Add(requestTimeout); own.Get(view) == nil || resources.KubeAccess.Get(view) == nil; {
		if time.Now().After(deadline) || reconcile.Pause(ctx, 100*time.Millisecond) != nil {
			return errors.New("the Kubernetes API does not know this node, or cannot be reached")
		}
	}
	client, err := kube.Client(*resources.KubeAccess.Get(view))
	if err != nil {
		return err
	}
	if status := own.Get(view); status != nil {
		if err := patchNode(ctx, client, node.Name(), cordon(*status, intent)); err != nil {
			return err
		}
	}
	return kube.EvictAll(ctx, client, node.Name(), time.Now().Add(drainLimit), report)
}
