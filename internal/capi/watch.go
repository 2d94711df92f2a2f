package capi

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/util/workqueue"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tholepin/thole/internal/capi/v1alpha1"
)

// The indexes of the cache, which have an object under the value indexed or not at all.
const (
	// offeredIndex has the hosts that may be claimed.
	offeredIndex = "offered"
	// waitingIndex has the machines whose host has no config yet.
	waitingIndex = "waiting"
	indexed      = "true"
)

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

func indexIf[T client.Object](is func(T) bool) client.IndexerFunc {
	return func(o client.Object) []string {
		if is(o.(T)) {
			return []string{indexed}
		}
		return nil
	}
}

// watchMachines says when a TholeMachine is looked at.
func (p *provider) watchMachines(ctx context.Context, m manager.Manager) error {
	if err := errors.Join(
		m.GetFieldIndexer().IndexField(ctx, &v1alpha1.TholeHost{}, offeredIndex, indexIf(offered)),
		m.GetFieldIndexer().IndexField(ctx, &v1alpha1.TholeMachine{}, waitingIndex, indexIf(func(m *v1alpha1.TholeMachine) bool { return m.Spec.ProviderID == "" })),
	); err != nil {
		return err
	}
	clusterChanged := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		old, now := e.ObjectOld.(*clusterv1.Cluster), e.ObjectNew.(*clusterv1.Cluster)
		return !equality.Semantic.DeepEqual(old.Spec.Paused, now.Spec.Paused) || infrastructureProvisioned(old) != infrastructureProvisioned(now)
	}}
	// A host that stops being offered is of no concern to the machines that wait.
	onlyNew := handler.Funcs{
		CreateFunc: func(ctx context.Context, e event.CreateEvent, q queue) { p.wakeWaiting(ctx, e.Object, q) },
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, q queue) { p.wakeWaiting(ctx, e.ObjectNew, q) },
	}
	return builder.ControllerManagedBy(m).For(&v1alpha1.TholeMachine{}, builder.WithPredicates(exceptStatus)).
		Watches(&clusterv1.Machine{}, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, o client.Object) []reconcile.Request {
			return referred(o.GetNamespace(), o.(*clusterv1.Machine).Spec.InfrastructureRef, "TholeMachine")
		}), builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&clusterv1.Cluster{}, handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, o client.Object) []reconcile.Request {
			return p.machines(ctx, o.GetNamespace(), client.MatchingLabels{clusterv1.ClusterNameLabel: o.GetName()})
		}), builder.WithPredicates(clusterChanged)).
		Watches(&v1alpha1.TholeHost{}, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, o client.Object) []reconcile.Request {
			if claim := o.(*v1alpha1.TholeHost).Spec.Claim; claim != nil && claim.TholeMachine != "" {
				return []reconcile.Request{request(o.GetNamespace(), claim.TholeMachine)}
			}
			return nil
		})).
		Watches(&v1alpha1.TholeHost{}, onlyNew).
		Complete(reconcile.Func(p.reconcileMachine))
}

func (p *provider) wakeWaiting(ctx context.Context, host client.Object, q queue) {
	if offered(host.(*v1alpha1.TholeHost)) {
		for _, waiting := range p.machines(ctx, host.GetNamespace(), client.MatchingFields{waitingIndex: indexed}) {
			q.Add(waiting)
		}
	}
}

func (p *provider) machines(ctx context.Context, namespace string, which client.ListOption) (requests []reconcile.Request) {
	var found v1alpha1.TholeMachineList
	if err := p.List(ctx, &found, client.InNamespace(namespace), which, client.UnsafeDisableDeepCopy); err != nil {
		log.FromContext(ctx).Error(err, "list the TholeMachines")
	}
	for i := range found.Items {
		requests = append(requests, request(namespace, found.Items[i].Name))
	}
	return requests
}
