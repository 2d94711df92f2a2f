package balancer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/etcdclient"
	"github.com/tholepin/thole/internal/host/kubeprism"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/resources"
)

const (
	handoverLimit = 5 * time.Second
	// pauseLead is the time for a pause request to reach every node, and for writes in flight to
	// reach etcd.
	pauseLead = kubeprism.RequestedPause / 3
)

// HandOverEtcdLeadership moves etcd's leadership to another member, if the local one leads. Every
// node's KubePrism pauses API requests meanwhile.
//
// A stopping etcd transfers its leadership by itself. But etcd 3.5 and 3.6 drop a write that is
// proposed during the transfer, and its client gets a timeout seven seconds later.
func HandOverEtcdLeadership(r resources.Reader) error {
	node, membership, access := resources.ControlPlane(r), resources.EtcdMembership.Get(r), resources.KubeAccess.Get(r)
	// With fewer than three members, stopping one loses the quorum whoever leads.
	if node == nil || access == nil || membership == nil || !membership.Voting || len(membership.Peers) < 2 {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), handoverLimit)
	defer cancel()
	ca := node.ControlPlane.Etcd.CA
	return etcdclient.With(ctx, ca, etcdclient.Local, func(ctx context.Context, local *clientv3.Client) error {
		own, err := etcdclient.Status(ctx, local)
		if err != nil || own.Leader != own.Header.MemberId {
			return err
		}
		for _, host := range membership.Peers {
			if peer, err := etcdclient.StatusOf(ctx, ca, host); err == nil && !peer.IsLearner && peer.Leader == own.Leader {
				if err := requestPause(ctx, *access); err != nil {
					return fmt.Errorf("ask KubePrism to pause requests: %w", err)
				}
				_, err := local.MoveLeader(ctx, peer.Header.MemberId)
				return err
			}
		}
		return errors.New("no other voting member answers")
	})
}

// requestPause asks every KubePrism to pause, through an annotation on the EndpointSlice that all
// nodes watch. It returns once the pause should have begun.
func requestPause(ctx context.Context, access resources.Access) error {
	client, err := kube.Client(access)
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}}`, resources.PauseAnnotation, uuid.NewString())
	if _, err := client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Patch(ctx, "kubernetes", types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return err
	}
	return reconcile.Pause(ctx, pauseLead)
}
