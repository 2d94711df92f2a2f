// Package talosaccess lets pods use the Talos API, as far as the config allows.
//
// Each ServiceAccount of the API group talos.dev gets a Secret of the same name, with a talosconfig
// (a Talos client's config and certificate) that is valid for some hours. Every control plane runs
// these controllers, with no leader. So that they do not fight while their configs differ, a Secret
// that is still valid is replaced or deleted only by the control plane that issued it.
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
	reported := map[types.UID]string{}
	return reconcile.Controller{
		Name:   "talos-api-accounts",
		Inputs: resources.NodeAnd(resources.KubeAccess, resources.APIServerStatus),
		Reconcile: func(ctx context.Context, p *reconcile.Pass) error {
			node, access := resources.ControlPlane(p), resources.ReadyKubeAccess(p)
			if node == nil || access == nil {
				return nil
			}
			typed, err1 := kube.Client(*access)
			untyped, err2 := kube.DynamicClient(kube.Config(*access))
			if err := errors.Join(err1, err2); err != nil {
				return err
			}
			s := syncer{
				issuer: issuer{node: node.Name(), allowed: node.ControlPlane.APIAccess, ca: node.Machine.CA, accepted: pki.Bundle(node.Machine.AcceptedCAs), now: now()},
				typed:  typed, accounts: untyped.Resource(accountResource), reported: reported,
			}
			if s.allowed != nil {
				s.watch(p, *access)
			}
			ctx, cancel := context.WithTimeout(ctx, passTimeout)
			defer cancel()
			p.Unfinished(s.syncAll(ctx, p))
			return nil
		},
	}
}

// syncer carries out an issuer's decisions.
type syncer struct {
	issuer
	typed    kubernetes.Interface
	accounts dynamic.NamespaceableResourceInterface
	// reported has the last refusal that this control plane wrote to each account. It is not
	// written again over another control plane's different one.
	reported map[types.UID]string
}

func (s syncer) watch(p *reconcile.Pass, access resources.Access) {
	wake := p.Wake
	watching, err := p.Go(reconcile.Task{Name: "accounts", Key: access, Work: func(ctx context.Context, working func()) error {
		return kube.Notify(ctx, s.accounts, metav1.ListOptions{}, wake, working)
	}})
	if apierrors.IsNotFound(err) {
		err = nil
	}
	p.Unfinished(reconcile.Until(watching, err, "the list of "+accountResource.GroupResource().String()))

	watching, err = p.Go(reconcile.Task{Name: "secrets", Key: access, Work: func(ctx context.Context, working func()) error {
		return kube.Notify(ctx, s.typed.CoreV1().Secrets(metav1.NamespaceAll), issuedSecrets, wake, working)
	}})
	p.Unfinished(reconcile.Until(watching, err, "the list of their Secrets"))
}

func (s syncer) syncAll(ctx context.Context, p *reconcile.Pass) error {
	// List the Secrets first. In the other order, the Secret of a new account could be taken for an
	// orphan.
	secrets, err := s.typed.CoreV1().Secrets(metav1.NamespaceAll).List(ctx, issuedSecrets)
	if err != nil {
		return fmt.Errorf("list the Secrets with Talos credentials: %w", err)
	}
	if s.allowed == nil && len(secrets.Items) == 0 {
		return nil
	}
	accounts, err := s.accounts.List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		accounts = &unstructured.UnstructuredList{}
	} else if err != nil {
		return fmt.Errorf("list %s: %w", accountResource.GroupResource(), err)
	}

	unclaimed := map[types.NamespacedName]*corev1.Secret{}
	for i, secret := range secrets.Items {
		unclaimed[types.NamespacedName{Namespace: secret.Namespace, Name: secret.Name}] = &secrets.Items[i]
	}
	handleError := func(name types.NamespacedName, err error) {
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
		handleError(next.NamespacedName, s.syncAccount(ctx, p, next, unclaimed[next.NamespacedName]))
		delete(unclaimed, next.NamespacedName)
		exists[next.uid] = true
	}
	for name, secret := range unclaimed {
		handleError(name, s.withdraw(ctx, secret))
	}
	maps.DeleteFunc(s.reported, func(uid types.UID, _ string) bool { return !exists[uid] })
	return nil
}

func (s syncer) syncAccount(ctx context.Context, p *reconcile.Pass, a account, secret *corev1.Secret) error {
	decision := s.decide(a, secret)
	if !decision.due.IsZero() {
		p.At(time.Now().Add(decision.due.Sub(s.now)))
	}
	switch {
	case decision.withdraw:
		if err := s.withdraw(ctx, secret); err != nil {
			return err
		}
	case decision.issue:
		err := s.write(ctx, a, secret)
		if errors.Is(err, errForeignSecret) {
			// A Secret without Thole's label is not watched, so poll.
			p.After(time.Minute)
			return s.report(ctx, a, err.Error())
		}
		if err != nil {
			return err
		}
	}
	return s.report(ctx, a, decision.refusal)
}

var errForeignSecret = errors.New("a Secret of this name exists and is not Thole's; delete it, or rename the ServiceAccount")

func (s syncer) write(ctx context.Context, a account, old *corev1.Secret) error {
	secret, err := s.issue(a)
	if err != nil {
		return err
	}
	secrets := s.typed.CoreV1().Secrets(a.Namespace)
	if old != nil {
		// Update a copy, to keep annotations that others have added.
		renewed := old.DeepCopy()
		metav1.SetMetaDataAnnotation(&renewed.ObjectMeta, issuerKey, s.node)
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

func (s syncer) withdraw(ctx context.Context, secret *corev1.Secret) error {
	return s.typed.CoreV1().Secrets(secret.Namespace).Delete(ctx, secret.Name, *metav1.NewRVDeletionPrecondition(secret.ResourceVersion))
}

// report sets the account's status.failureReason, or with "" clears it.
func (s syncer) report(ctx context.Context, a account, refusal string) error {
	if refusal == a.failure || refusal != "" && a.failure != "" && refusal == s.reported[a.uid] {
		s.reported[a.uid] = refusal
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
	if _, err = s.accounts.Namespace(a.Namespace).Patch(ctx, a.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager}, "status"); err == nil {
		s.reported[a.uid] = refusal
	}
	return err
}
