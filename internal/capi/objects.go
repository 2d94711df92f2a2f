package capi

import (
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const (
	// finalizer keeps a TholeMachine and its TholeHost until the host is clean.
	finalizer = "thole.dev/release-host"
	// movedAnnotation marks an object that "clusterctl move" has copied, and is about to delete.
	movedAnnotation = "clusterctl.cluster.x-k8s.io/delete-for-move"

	// soon is the wait for a host that is at work, and shortly that for a cache that is behind.
	soon, shortly = 2 * time.Second, 50 * time.Millisecond
	// maxMessage keeps a condition within what the API server takes.
	maxMessage = 8000
)

// outcome is an object's Ready condition, and when to look at the object again.
type outcome struct {
	status          metav1.ConditionStatus
	reason, message string
	after           time.Duration
}

func ready(reason string) outcome { return outcome{status: metav1.ConditionTrue, reason: reason} }

func notReady(reason, message string) outcome {
	return outcome{status: metav1.ConditionFalse, reason: reason, message: message}
}

func (o outcome) again(after time.Duration) outcome {
	o.after = after
	return o
}

func (o outcome) record(conditions *[]metav1.Condition, of client.Object) {
	meta.SetStatusCondition(conditions, metav1.Condition{
		Type: clusterv1.ReadyCondition, Status: o.status, Reason: o.reason, ObservedGeneration: of.GetGeneration(),
		Message: strings.ToValidUTF8(o.message[:min(len(o.message), maxMessage)], ""),
	})
}

// recordPause sets the Paused condition, and returns it. The Cluster may be nil.
func recordPause(conditions *[]metav1.Condition, of client.Object, cluster *clusterv1.Cluster) (paused bool) {
	_, annotated := of.GetAnnotations()[clusterv1.PausedAnnotation]
	_, moved := of.GetAnnotations()[movedAnnotation]
	condition := metav1.Condition{Type: clusterv1.PausedCondition, Status: metav1.ConditionFalse, Reason: clusterv1.NotPausedReason, ObservedGeneration: of.GetGeneration()}
	if paused = annotated || moved || cluster != nil && cluster.Spec.Paused != nil && *cluster.Spec.Paused; paused {
		condition.Status, condition.Reason = metav1.ConditionTrue, clusterv1.PausedReason
	}
	meta.SetStatusCondition(conditions, condition)
	return paused
}

// ownerName returns the name of an object's owner of one of Cluster API's own kinds, or "".
func ownerName(of client.Object, kind string) string {
	owners := of.GetOwnerReferences()
	if i := slices.IndexFunc(owners, func(owner metav1.OwnerReference) bool {
		return owner.Kind == kind && strings.HasPrefix(owner.APIVersion, clusterv1.GroupVersion.Group+"/")
	}); i >= 0 {
		return owners[i].Name
	}
	return ""
}

// find reads an object of the namespace of another. It returns nil if there is none.
func find[T any, P interface {
	*T
	client.Object
}](ctx context.Context, from client.Reader, namespace, name string) (P, error) {
	if name == "" {
		return nil, nil
	}
	found := P(new(T))
	if err := from.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, found); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return found, nil
}

// saveStatus writes an object's status, unless it equals the one that was read.
func saveStatus[S any](ctx context.Context, c client.Client, object client.Object, read, now S) error {
	if equality.Semantic.DeepEqual(read, now) {
		return nil
	}
	return client.IgnoreNotFound(c.Status().Update(ctx, object))
}

// result does not report a write that lost a race, which is how claims are meant to be decided.
func result(after time.Duration, err error) (reconcile.Result, error) {
	switch {
	case apierrors.IsConflict(err):
		return reconcile.Result{RequeueAfter: shortly}, nil
	case err != nil:
		return reconcile.Result{}, err
	default:
		return reconcile.Result{RequeueAfter: after}, nil
	}
}

// exceptStatus passes every event but a change of an object's status alone.
var exceptStatus = predicate.Or(predicate.GenerationChangedPredicate{}, predicate.AnnotationChangedPredicate{}, predicate.LabelChangedPredicate{},
	predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		return !equality.Semantic.DeepEqual(e.ObjectOld.GetOwnerReferences(), e.ObjectNew.GetOwnerReferences())
	}})

func request(namespace, name string) reconcile.Request {
	return reconcile.Request{NamespacedName: client.ObjectKey{Namespace: namespace, Name: name}}
}

// overdue reports whether a deletion has waited long enough for a host.
func (p *provider) overdue(deleting client.Object) bool {
	return time.Since(deleting.GetDeletionTimestamp().Time) > p.options.ReleaseTimeout
}
