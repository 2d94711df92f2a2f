package controlplane

import (
	"context"
	"os"
	"strings"
	"time"

	"go.uber.org/zap"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/reconcile"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const releaseTimeout = 2 * time.Second

// releaseDeadLeases frees the leader leases of this node's last boot, which its new
// controller manager and scheduler would sit out. A lease names its holder only by a
// host name, which hosts can share, so only a cluster's sole control plane does this.
func releaseDeadLeases(ctx context.Context, p *reconcile.Pass, containers *cri.Client, agentStarted time.Time) {
	membership := resources.EtcdMembership.Get(p)
	if membership == nil || !membership.Voting || len(membership.Peers) > 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()
	node, access := resources.Node(p), *resources.KubeAccess.Get(p)
	access.Server = node.LocalAPIServer()
	client, err := kube.Client(access)
	if err != nil {
		return
	}
	// A lease that stays runs out by itself.
	for _, name := range render.Components[1:] {
		if releaseLease(ctx, client, containers, node, name, agentStarted) {
			p.Log.Info("released the lease of the last boot", zap.String("lease", name))
		}
	}
}

func releaseLease(ctx context.Context, client kubernetes.Interface, containers *cri.Client, node *render.Node, name string, agentStarted time.Time) bool {
	leases := client.CoordinationV1().Leases(metav1.NamespaceSystem)
	lease, err := leases.Get(ctx, name, metav1.GetOptions{})
	if hostname, _ := os.Hostname(); err != nil || !heldBefore(lease.Spec, hostname, agentStarted) {
		return false
	}
	if run, err := containers.Latest(ctx, metav1.NamespaceSystem, name+"-"+node.Name()); err != nil || run.Running {
		return false
	}
	// This fails if the lease has been renewed since it was read.
	lease.Spec.HolderIdentity = new("")
	_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	return err == nil
}

// heldBefore reports whether a process of the host has a lease, and has not renewed it since a time.
func heldBefore(lease coordinationv1.LeaseSpec, hostname string, since time.Time) bool {
	if lease.HolderIdentity == nil || lease.RenewTime == nil {
		return false
	}
	holder := *lease.HolderIdentity
	return holder[:max(strings.LastIndex(holder, "_"), 0)] == hostname && hostname != "" && lease.RenewTime.Time.Before(since)
}
