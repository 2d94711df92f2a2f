package member

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/resources"
)

// LeavingAnnotation marks a Node from its drain until it is deleted, so that a removal
// that was cut off can be told from a node that has failed.
const LeavingAnnotation = "thole.dev/leaving"

// withKubernetes makes a request until an API server has answered it. A missing Node is no error.
func (c Cluster) withKubernetes(ctx context.Context, progress Progress, request func(kubernetes.Interface) error) error {
	return await(ctx, progress, func() (string, error) {
		client, err := c.kubernetes(ctx)
		if err == nil {
			err = request(client)
		}
		if err != nil && !apierrors.IsNotFound(err) {
			return "the Kubernetes API: " + err.Error(), nil
		}
		return "", nil
	})
}

// Drain cordons a Node and evicts its pods. If they are not gone by the deadline, the Node is
// left as it was, and the error names the pods and the PodDisruptionBudgets that hold them.
func (c Cluster) Drain(ctx context.Context, node kube.Node, deadline time.Time, progress Progress) error {
	mark := func(annotation string, unschedulable bool) func(kubernetes.Interface) error {
		return func(client kubernetes.Interface) error {
			patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %s}}, "spec": {"unschedulable": %t}}`, LeavingAnnotation, annotation, unschedulable)
			_, err := client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{})
			return err
		}
	}
	var blocked error
	err := c.withKubernetes(ctx, progress, func(client kubernetes.Interface) error {
		if err := mark(`"true"`, true)(client); err != nil {
			return err
		}
		blocked = kube.EvictAll(ctx, client, node.Name, deadline, func(what string) { progress(Printable(what)) })
		return nil
	})
	if err != nil || blocked == nil {
		return err
	}
	_, resumed := node.Annotations[LeavingAnnotation]
	return errors.Join(blocked, c.withKubernetes(ctx, progress, mark("null", node.Unschedulable && !resumed)))
}

// DeleteNode deletes a Kubernetes Node.
func (c Cluster) DeleteNode(ctx context.Context, name string, progress Progress) error {
	return c.withKubernetes(ctx, progress, func(client kubernetes.Interface) error {
		return client.CoreV1().Nodes().Delete(ctx, name, metav1.DeleteOptions{})
	})
}

// removeEtcdMember removes a member whose node cannot leave by itself. A control plane refuses if that would cost the quorum.
func (c Cluster) removeEtcdMember(ctx context.Context, id uint64) error {
	_, err := firstServing(c, func(n Node) (struct{}, error) {
		return struct{}{}, n.call(ctx, callTimeout, func(ctx context.Context, c *connection) error {
			_, err := c.EtcdRemoveMemberByID(ctx, &machine.EtcdRemoveMemberByIDRequest{MemberId: id})
			return err
		})
	})
	return err
}

// LeaveEtcd takes a control plane out of etcd, if it is a member. It refuses if that would cost the quorum.
func (n Node) LeaveEtcd(ctx context.Context, progress Progress) error {
	return n.retry(ctx, progress, func(ctx context.Context, c *connection) error {
		membership, err := optional(ctx, c, resources.EtcdMembership)
		if err != nil || membership == nil || membership.Origin == nil || membership.Left {
			return err
		}
		progress("etcd to let it leave")
		_, err = c.EtcdLeaveCluster(ctx, &machine.EtcdLeaveClusterRequest{})
		return err
	})
}

// Reset makes a node that has been drained, and has left etcd, drop its config and data.
func (n Node) Reset(ctx context.Context, progress Progress) error {
	err := n.retry(ctx, progress, func(ctx context.Context, c *connection) error {
		_, err := c.Reset(ctx, &machine.ResetRequest{})
		return err
	})
	// The node answers so if the reset of an earlier attempt is under way.
	if err != nil && !strings.Contains(err.Error(), "reset is under way") {
		return err
	}
	// A reset that has begun goes on by itself, and ends the node's API for this cluster.
	return await(ctx, progress, func() (string, error) {
		if reach, _ := n.Probe(ctx); reach == Configured {
			return "the reset", nil
		}
		return "", nil
	})
}
