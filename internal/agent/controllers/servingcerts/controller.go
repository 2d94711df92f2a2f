// Package servingcerts approves the kubelets' certificate signing requests (CSRs) for serving
// certificates.
//
// The cluster's CA signs these, and a kubelet writes its own Node's addresses, so a careless
// approver would let a kubelet impersonate the API server. This one runs only if the control
// plane's config enables such certificates, and grants an API server's name only to this control
// plane's own kubelet. It never denies a request: the Node may not be registered yet, or another
// approver may accept it.
package servingcerts

import (
	"context"
	"fmt"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/tholepin/thole/internal/agent/reconcile"
	"github.com/tholepin/thole/internal/kube"
	"github.com/tholepin/thole/internal/paths"
	"github.com/tholepin/thole/internal/resources"
)

const requestTimeout = 30 * time.Second

type request = certificatesv1.CertificateSigningRequest

// Controller approves each request whose names and addresses are those of its Node.
func Controller() reconcile.Controller {
	pending := kube.NewCache(func(r *request) *request {
		if len(r.Status.Conditions) > 0 {
			return nil
		}
		return r
	})
	changes := pending.Subscribe(func(r *request) any { return r })
	recheck := reconcile.Backoff{First: time.Second, Longest: time.Minute}
	return reconcile.Controller{
		Name:   "kubelet-certificates",
		Inputs: resources.NodeAnd(resources.KubeAccess, resources.APIServerStatus, resources.Endpoints),
		Reconcile: func(ctx context.Context, p *reconcile.Pass) error {
			if len(changes.Take(p.Wake)) > 0 {
				recheck.Reset()
			}
			node, access := resources.ControlPlane(p), resources.ReadyKubeAccess(p)
			if node == nil || !inUse(node.Kubelet) || access == nil {
				pending.Clear()
				return nil
			}
			client, err := kube.Client(*access)
			if err != nil {
				return err
			}
			watching, err := p.Go(reconcile.Task{Name: "watch", Key: *access, Work: func(ctx context.Context, working func()) error {
				return kube.Watch(ctx, client.CertificatesV1().CertificateSigningRequests(),
					metav1.ListOptions{FieldSelector: "spec.signerName=" + certificatesv1.KubeletServingSignerName}, pending, working)
			}})
			if err := reconcile.Until(watching, err, "the list of certificate requests"); err != nil {
				return err
			}

			requests := slices.DeleteFunc(pending.All(), func(r *request) bool { return r == nil })
			if len(requests) == 0 {
				return nil
			}
			recorded, err := clusterNames(ctx, client)
			if err != nil {
				return err
			}
			api := apiNames{network: node.Network, hosts: slices.Concat(certificateNames(node), recorded, resources.ControlPlaneHosts(p))}
			local, unapproved := readLocalKubelet(node.Name(), paths.KubeletPKI), false
			for _, next := range requests {
				err := review(ctx, client, next, api, local)
				p.Unfinished(err)
				unapproved = unapproved || err != nil
			}
			if unapproved {
				p.After(recheck.Next())
			}
			return nil
		},
	}
}

func review(ctx context.Context, client kubernetes.Interface, r *request, api apiNames, local localKubelet) error {
	leavePending := func(cause error) error {
		return reconcile.Waiting("certificate request %s to be approved or denied by hand: %v", r.Name, cause)
	}
	asked, err := readRequest(r)
	if err != nil {
		return leavePending(err)
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	node, err := client.CoreV1().Nodes().Get(ctx, asked.node, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return leavePending(err)
	}
	if err != nil {
		return fmt.Errorf("read Node %s: %w", asked.node, err)
	}
	if err := asked.match(node, api, local); err != nil {
		return leavePending(err)
	}

	approved := r.DeepCopy()
	approved.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{
		Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue,
		Reason: "TholeApproved", Message: "Its names and addresses are those of Node " + node.Name,
	}}
	_, err = client.CertificatesV1().CertificateSigningRequests().UpdateApproval(ctx, r.Name, approved, metav1.UpdateOptions{FieldManager: kube.FieldManager})
	// Another control plane may have been quicker.
	if err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		return fmt.Errorf("approve certificate request %s: %w", r.Name, err)
	}
	return nil
}
