// Package talosaccess lets pods use the Talos API, as far as the config allows.
//
// A talos.dev ServiceAccount gets a Secret of its name, with a talosconfig whose
// certificate lasts hours. Every control plane does the work, with no leader. So
// that they cannot fight while their configs differ, a Secret that is still good
// is replaced or withdrawn only by the one that issued it.
package talosaccess

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/pki"
	"github.com/tholepin/thole/internal/resources"
)

const passTimeout = time.Minute

var (
	accountResource = schema.GroupVersionResource{
		Group: constants.ServiceAccountResourceGroup, Version: constants.ServiceAccountResourceVersion, Resource: constants.ServiceAccountResourcePlural,
	}
	issuedSecrets = metav1.ListOptions{LabelSelector: secretLabel}
)

// Accounts issues, renews and withdraws the credentials.
func Accounts(now func() time.Time) reconcile.Controller {
	said := map[types.UID]string{}
	return reconcile.Controller{
		Name:   "talos-api-accounts",
		Inputs: resources.NodeAnd(resources.KubeAccess, resources.APIServerStatus),
		Reconcile: func(ctx context.Context, p *reconcile.Pass) error {
			node, access := resources.ControlPlane(p), resources.ReadyKubeAccess(p)
			if node == nil || access == nil {
				return nil
			}
			typed, err1 := kube.Client(*access)
			untyped, err2 := dynamic.NewForConfig(kube.Config(*access))
			if err := errors.Join(err1, err2); err != nil {
				return err
			}
			k := keeper{
				issuer: issuer{node: node.Name(), allowed: node.ControlPlane.APIAccess, ca: node.Machine.CA, accepted: pki.Bundle(node.Machine.AcceptedCAs), now: now()},
				typed:  typed, accounts: untyped.Resource(accountResource), said: said,
			}
			if k.allowed != nil {
				k.watch(p, *access)
			}
			ctx, cancel := context.WithTimeout(ctx, passTimeout)
			defer cancel()
			p.Unfinished(k.keepAll(ctx, p))
			return nil
		},
	}
}

// keeper carries out an issuer's decisions.
type keeper struct {
	issuer
	typed    kubernetes.Interface
	accounts dynamic.NamespaceableResourceInterface
	// said has the last refusal given to each account. It is not repeated when
	// another control plane gives a different one.
	said map[types.UID]string
}

func (k keeper) watch(p *reconcile.Pass, access resources.Access) {
	wake := p.Wake
	watching, err := p.Go(reconcile.Task{Name: "accounts", Key: access, Work: func(ctx context.Context, working func()) error {
		return kube.Notify(ctx, k.accounts, metav1.ListOptions{}, wake, working)
	}})
	if apierrors.IsNotFound(err) {
		err = nil
	}
	p.Unfinished(reconcile.Until(watching, err, "the list of "+accountResource.GroupResource().String()))

	watching, err = p.Go(reconcile.Task{Name: "secrets", Key: access, Work: func(ctx context.Context, working func()) error {
		return kube.Notify(ctx, k.typed.CoreV1().Secrets(metav1.NamespaceAll), issuedSecrets, wake, working)
	}})
	p.Unfinished(reconcile.Until(watching, err, "the list of their Secrets"))
}

func (k keeper) keepAll(ctx context.Context, p *reconcile.Pass) error {
	// Secrets are read first, so that none is newer than the list of accounts.
	secrets, err := k.typed.CoreV1().Secrets(metav1.NamespaceAll).List(ctx, issuedSecrets)
	if err != nil {
		return fmt.Errorf("list the Secrets with Talos credentials: %w", err)
	}
	if k.allowed == nil && len(secrets.Items) == 0 {
		return nil
	}
	accounts, err := k.accounts.List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		accounts = &unstructured.UnstructuredList{}
	} else if err != nil {
		return fmt.Errorf("list %s: %w", accountResource.GroupResource(), err)
	}

	unclaimed := map[types.NamespacedName]*corev1.Secret{}
	for i, secret := range secrets.Items {
		unclaimed[types.NamespacedName{Namespace: secret.Namespace, Name: secret.Name}] = &secrets.Items[i]
	}
	note := func(name types.NamespacedName, err error) {
		// Another control plane was quicker, or the object has gone.
		if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
			p.After(time.Second)
		} else if err != nil {
			p.Unfinished(fmt.Errorf("keep the Talos credentials of %s: %w", name, err))
		}
	}
	exists := map[types.UID]bool{}
	for _, object := range accounts.Items {
		next := accountOf(&object)
		note(next.NamespacedName, k.keep(ctx, p, next, unclaimed[next.NamespacedName]))
		delete(unclaimed, next.NamespacedName)
		exists[next.uid] = true
	}
	for name, secret := range unclaimed {
		note(name, k.withdraw(ctx, secret))
	}
	maps.DeleteFunc(k.said, func(uid types.UID, _ string) bool { return !exists[uid] })
	return nil
}

func (k keeper) keep(ctx context.Context, p *reconcile.Pass, a account, secret *corev1.Secret) error {
	verdict := k.decide(a, secret)
	if !verdict.due.IsZero() {
		p.At(time.Now().Add(verdict.due.Sub(k.now)))
	}
	switch {
	case verdict.withdraw:
		if err := k.withdraw(ctx, secret); err != nil {
			return err
		}
	case verdict.issue:
		err := k.write(ctx, a, secret)
		if errors.Is(err, errForeignSecret) {
			// Nothing watches that Secret.
			p.After(time.Minute)
			return k.report(ctx, a, err.Error())
		}
		if err != nil {
			return err
		}
	}
	return k.report(ctx, a, verdict.refusal)
}

var errForeignSecret = errors.New("a Secret of this name exists and is not Thole's; delete it, or rename the ServiceAccount")

func (k keeper) write(ctx context.Context, a account, old *corev1.Secret) error {
	secret, err := k.issue(a)
	if err != nil {
		return err
	}
	secrets := k.typed.CoreV1().Secrets(a.Namespace)
	if old != nil {
		// Others may have annotated it.
		renewed := old.DeepCopy()
		metav1.SetMetaDataAnnotation(&renewed.ObjectMeta, issuerKey, k.node)
		renewed.OwnerReferences, renewed.Data = secret.OwnerReferences, secret.Data
		_, err = secrets.Update(ctx, renewed, metav1.UpdateOptions{FieldManager: kube.FieldManager})
		return err
	}
	if _, err = secrets.Create(ctx, secret, metav1.CreateOptions{FieldManager: kube.FieldManager}); !apierrors.IsAlreadyExists(err) {
		return err
	}
	if old, err = secrets.Get(ctx, a.Name, metav1.GetOptions{}); err == nil && !metav1.HasLabel(old.ObjectMeta, secretLabel) {
		return errForeignSecret
	}
	return err
}

func (k keeper) withdraw(ctx context.Context, secret *corev1.Secret) error {
	return k.typed.CoreV1().Secrets(secret.Namespace).Delete(ctx, secret.Name, *metav1.NewRVDeletionPrecondition(secret.ResourceVersion))
}

// report sets the account's status.failureReason, or with "" clears it.
func (k keeper) report(ctx context.Context, a account, refusal string) error {
	if refusal == a.failure || refusal != "" && a.failure != "" && refusal == k.said[a.uid] {
		k.said[a.uid] = refusal
		return nil
	}
	var reason *string
	if refusal != "" {
		reason = &refusal
	}
	patch, err := json.Marshal(map[string]any{"status": map[string]any{"failureReason": reason}})
	if err != nil {
		return err
	}
	if _, err = k.accounts.Namespace(a.Namespace).Patch(ctx, a.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager}, "status"); err == nil {
		k.said[a.uid] = refusal
	}
	return err
}
