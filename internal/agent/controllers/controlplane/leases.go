package controlplane

import (
	"context"
	"fmt"
	"os"
	"time"

	"go.uber.org/zap"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/host/cri"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/render"
	"github.com/tholepin/thole/internal/resources"
)

const (
	leaseTimeout = 2 * time.Second
	// Leases are polled every fastPeriod for fastWindow after a pod changes, and otherwise every
	// slowPeriod.
	fastWindow, fastPeriod, slowPeriod = time.Minute, 500 * time.Millisecond, 10 * time.Second
	// missedRenewals is the time in which a live leader renews its lease twice.
	missedRenewals = 5 * time.Second
)

// Leases frees a leader lease whose holder ran on this node and has exited. The controller manager
// (seen with 1.34.3) keeps its lease when it is stopped, and neither it nor the scheduler gives one
// up in a crash. The next leader would wait for the lease to expire, so after a power cut or a
// changed flag a cluster with one control plane would create no pod for two minutes; see
// render.SingleControlPlaneLease.
func Leases(containers *cri.Client) reconcile.Controller {
	var (
		seen  string
		since time.Time
	)
	return reconcile.Controller{
		Name:   "leader-leases",
		Inputs: resources.NodeAnd(resources.KubeAccess, resources.EtcdMembership, resources.APIServerStatus, resources.StaticPods),
		Reconcile: func(ctx context.Context, p *reconcile.Pass) error {
			node, access, membership := resources.ControlPlane(p), resources.ReadyKubeAccess(p), resources.EtcdMembership.Get(p)
			if node == nil || access == nil || membership == nil {
				return nil
			}
			state := resources.APIServerStatus.Version(p)
			for _, name := range render.Components {
				state += " " + resources.StaticPods.ID(name).Version(p)
			}
			if state != seen {
				seen, since = state, time.Now()
			}
			if p.After(slowPeriod); time.Since(since) < fastWindow {
				p.After(fastPeriod)
			}

			local := *access
			local.Server = node.LocalAPIServer()
			client, err := kube.Client(local)
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(ctx, leaseTimeout)
			defer cancel()
			for _, name := range render.Components[1:] {
				// A lease that cannot be freed runs out by itself.
				if freed, err := freeLease(ctx, client, containers, name, node.Name(), len(membership.Peers) == 0); err != nil {
					p.Log.Debug("look at a leader lease", zap.Error(err))
				} else if freed {
					p.Log.Info("freed the lease of a leader that has ended", zap.String("lease", name))
				}
			}
			return nil
		},
	}
}

func freeLease(ctx context.Context, client kubernetes.Interface, containers *cri.Client, name, nodeName string, sole bool) (bool, error) {
	leases := client.CoordinationV1().Leases(metav1.NamespaceSystem)
	lease, err := leases.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return false, err
	}
	// A lease names its holder only by host name, which another control plane may share. A leader
	// there would keep renewing, so wait for missed renewals unless this node is alone.
	renewedBefore := time.Now()
	if !sole {
		renewedBefore = renewedBefore.Add(-missedRenewals)
	}
	if hostname, _ := os.Hostname(); !heldBefore(lease.Spec, hostname, renewedBefore) {
		return false, nil
	}
	run, err := containers.Latest(ctx, metav1.NamespaceSystem, name+"-"+nodeName)
	if err != nil || run.Running && lease.Spec.RenewTime.After(run.Created) {
		return false, err
	}
	// This fails if the lease has been renewed since it was read.
	lease.Spec.HolderIdentity = new("")
	if _, err = leases.Update(ctx, lease, metav1.UpdateOptions{}); err != nil {
		return false, fmt.Errorf("free lease %s: %w", name, err)
	}
	return true, nil
}

// heldBefore reports whether a process on the named host holds the lease, and last renewed it
// before since.
func heldBefore(lease coordinationv1.LeaseSpec, hostname string, since time.Time) bool {
	return kube.LeaseHost(lease) == hostname && hostname != "" && lease.RenewTime != nil && lease.RenewTime.Time.Before(since)
}
