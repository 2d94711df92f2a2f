package capi

import (
	"context"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/cache"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tholepin/thole/internal/capi/v1alpha1"
	"github.com/tholepin/thole/internal/cluster/member"
)

func (p *provider) watchHosts(m manager.Manager) error {
	return builder.ControllerManagedBy(m).For(&v1alpha1.TholeHost{}, builder.WithPredicates(exceptStatus)).
		Watches(&v1alpha1.TholeMachine{}, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, o client.Object) []reconcile.Request {
			if chosen := o.(*v1alpha1.TholeMachine).Spec.Host; chosen != nil {
				return []reconcile.Request{request(o.GetNamespace(), chosen.Name)}
			}
			return nil
		}), builder.WithPredicates(exceptStatus)).
		Complete(reconcile.AsReconciler(p.Client, hostController{p, cache.NewExpiring()}))
}

// resetPause is the least time between two resets for one claim. Each restarts the host's agent.
const resetPause = 30 * time.Second

type hostController struct {
	*provider
	// reset has the IDs of the claims whose host was reset less than resetPause ago.
	reset *cache.Expiring
}

func (p hostController) Reconcile(ctx context.Context, host *v1alpha1.TholeHost) (reconcile.Result, error) {
	read := host.Status.DeepCopy()
	if recordPause(&host.Status.Conditions, host, nil) {
		return result(0, saveStatus(ctx, p, host, read, &host.Status))
	}
	c, failure := p.observe(ctx, host)
	released := host.Spec.Claim != nil && host.Spec.Claim.Released
	if released && failure == nil && c.Claim.ID != host.Spec.Claim.ID {
		host.Spec.Claim = nil
		controllerutil.RemoveFinalizer(host, finalizer)
		return result(0, client.IgnoreNotFound(p.Update(ctx, host)))
	}
	orphaned, err := p.orphaned(ctx, host)
	if err != nil {
		return result(0, err)
	}
	// A deletion gives up on a host that cannot be cleaned, but not before that host's machine has.
	if host.DeletionTimestamp != nil && (host.Spec.Claim == nil || released && orphaned && p.overdue(host) && (failure != nil || p.wasReset(host))) &&
		controllerutil.RemoveFinalizer(host, finalizer) {
		return result(0, client.IgnoreNotFound(p.Update(ctx, host)))
	}

	state, o := judgeHost(host, orphaned, c.PoolObservation, failure)
	if released && failure == nil && !c.Resetting && !p.wasReset(host) {
		if err := p.release(ctx, c, host); err != nil {
			o = notReady("CannotReset", err.Error()).again(soon)
		}
	}
	if host.Status.State = state; failure == nil {
		host.Status.CPUs, host.Status.Hostname, host.Status.Version = c.CPUs, c.Hostname, c.Version
		host.Status.Memory = resource.NewQuantity(c.MemoryBytes&^(1<<20-1), resource.BinarySI)
	}
	o.record(&host.Status.Conditions, host)
	if o.after == 0 {
		o.after = p.options.ProbePeriod
	}
	return result(o.after, saveStatus(ctx, p, host, read, &host.Status))
}

// orphaned reports whether the TholeMachine of a host's claim is gone.
func (p *provider) orphaned(ctx context.Context, host *v1alpha1.TholeHost) (bool, error) {
	if host.Spec.Claim == nil {
		return false, nil
	}
	m, err := find[v1alpha1.TholeMachine](ctx, p, host.Namespace, host.Spec.Claim.TholeMachine)
	return m == nil || m.Spec.Host == nil || m.Spec.Host.ClaimID != host.Spec.Claim.ID, err
}

func (p hostController) wasReset(host *v1alpha1.TholeHost) bool {
	_, recently := p.reset.Get(host.Spec.Claim.ID)
	return recently
}

func (p hostController) release(ctx context.Context, c contact, host *v1alpha1.TholeHost) error {
	claim := host.Spec.Claim
	cluster, err := find[clusterv1.Cluster](ctx, p, host.Namespace, claim.Cluster)
	if err != nil {
		return err
	}
	// A control plane provider has usually made the node leave, but not if its Machine was deleted by hand.
	if cluster != nil && cluster.DeletionTimestamp == nil {
		if err := c.LeaveEtcd(ctx, claim.ID); err != nil {
			return fmt.Errorf("a reset could cost Cluster %s its data: %w; to reset the host all the same, remove spec.claim.cluster", cluster.Name, err)
		}
	}
	log.FromContext(ctx).Info("resetting the host", "claim", claim.ID)
	if err := c.Release(ctx, claim.ID); err != nil {
		return fmt.Errorf("reset the host: %w", err)
	}
	p.reset.Set(claim.ID, struct{}{}, resetPause)
	return nil
}

// judgeHost returns a host's state and condition, from its object and its answer or the failure to get one.
func judgeHost(host *v1alpha1.TholeHost, orphaned bool, seen member.PoolObservation, failure error) (v1alpha1.HostState, outcome) {
	switch claim := host.Spec.Claim; {
	case claim != nil && claim.Released:
		return v1alpha1.Releasing, judgeRelease(seen, failure)
	case claim != nil:
		return v1alpha1.Claimed, judgeClaim(host, orphaned, seen, failure)
	case failure != nil:
		return v1alpha1.Unavailable, notReady("Unreachable", failure.Error()).again(5 * soon)
	case seen.Claim.ID != "":
		return v1alpha1.Unavailable, notReady("ClaimedElsewhere", fmt.Sprintf(
			"A machine has the host, through another TholeHost or another management cluster. Only if that machine is gone, wipe it: set spec.claim to {id: %s, released: true}", seen.Claim.ID))
	case seen.Configured || seen.Resetting:
		return v1alpha1.Unavailable, notReady("ConfiguredElsewhere", "The host has a config that did not come from this pool")
	case len(seen.Problems) > 0:
		return v1alpha1.Unavailable, notReady("ChecksFailed", strings.Join(seen.Problems, "; "))
	case host.Spec.Cordoned:
		return v1alpha1.Cordoned, notReady("Cordoned", "spec.cordoned is set")
	default:
		return v1alpha1.Available, ready("Available")
	}
}

func judgeRelease(seen member.PoolObservation, failure error) outcome {
	switch {
	case failure != nil:
		return notReady("Unreachable", "The host is cleaned when it answers again: "+failure.Error()).again(soon)
	case seen.Claim.Leftovers != "":
		return notReady("NotClean", "The host is reset again, because "+seen.Claim.Leftovers).again(soon)
	default:
		return notReady("Resetting", "The host is being reset and cleaned").again(soon)
	}
}

func judgeClaim(host *v1alpha1.TholeHost, orphaned bool, seen member.PoolObservation, failure error) outcome {
	switch claim := host.Spec.Claim; {
	case orphaned:
		// The TholeMachine may be about to arrive by "clusterctl move", so this is left to a person.
		return notReady("MachineMissing", fmt.Sprintf("TholeMachine %s is gone. To delete its data and free the host, set spec.claim.released", claim.TholeMachine))
	case host.DeletionTimestamp != nil:
		return notReady("InUse", fmt.Sprintf("The host is deleted once Machine %s is", claim.Machine))
	case failure != nil:
		return notReady("Unreachable", failure.Error()).again(5 * soon)
	case seen.Claim.Leftovers != "":
		return notReady("WasReset", fmt.Sprintf("The host has been reset, and is cleaned when Machine %s is deleted", claim.Machine))
	default:
		return ready("Claimed")
	}
}
