package capi

import (
	"context"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tholepin/thole/internal/capi/v1alpha1"
)

func (p *provider) watchClusters(m manager.Manager) error {
	return builder.ControllerManagedBy(m).For(&v1alpha1.TholeCluster{}).
		Watches(&clusterv1.Cluster{}, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, o client.Object) []reconcile.Request {
			return referred(o.GetNamespace(), o.(*clusterv1.Cluster).Spec.InfrastructureRef, "TholeCluster")
		})).
		Complete(reconcile.AsReconciler(p.Client, clusterController{p}))
}

// referred returns a request for what a reference names, if that is of the given kind.
func referred(namespace string, reference clusterv1.ContractVersionedObjectReference, kind string) []reconcile.Request {
	if reference.APIGroup != v1alpha1.GroupVersion.Group || reference.Kind != kind {
		return nil
	}
	return []reconcile.Request{request(namespace, reference.Name)}
}

type clusterController struct{ *provider }

func (p clusterController) Reconcile(ctx context.Context, c *v1alpha1.TholeCluster) (reconcile.Result, error) {
	cluster, err := find[clusterv1.Cluster](ctx, p, c.Namespace, ownerName(c, "Cluster"))
	if _, external := c.Annotations[clusterv1.ManagedByAnnotation]; cluster == nil || external {
		return result(0, err)
	}
	read := c.Status.DeepCopy()
	switch {
	case recordPause(&c.Status.Conditions, c, cluster):
	case !c.Spec.ControlPlaneEndpoint.IsValid() && !cluster.Spec.ControlPlaneEndpoint.IsValid():
		notReady("NoEndpoint", "Set the host and port of spec.controlPlaneEndpoint, here or on the Cluster").record(&c.Status.Conditions, c)
	default:
		c.Status.Initialization.Provisioned, c.Status.FailureDomains = true, c.Spec.FailureDomains
		ready(clusterv1.ReadyReason).record(&c.Status.Conditions, c)
	}
	return result(0, saveStatus(ctx, p, c, read, &c.Status))
}
